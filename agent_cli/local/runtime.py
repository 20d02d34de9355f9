"""Ollama itself, from conda-forge, for a user who has none."""

import asyncio

from agent_cli.errors import AgentError
from agent_cli.local.interface import Reporter
from agent_cli.local.layout import Layout
from agent_cli.text import one_line

DOWNLOAD_BYTES = 25_000_000
PEAK_DISK_BYTES = 400_000_000
_PACKAGE = "ollama 0.24.* cpu*"


def install(layout: Layout, reporter: Reporter) -> None:
    reporter.progress("Installing Ollama", 0, None)
    try:
        asyncio.run(_install(layout))
    except Exception as error:  # Rattler's exceptions share no narrower base.
        raise AgentError(
            f"Cannot install Ollama from conda-forge: {one_line(str(error), 300)}\n"
            "Check the network and try again, or install Ollama yourself (https://ollama.com)."
        ) from None


async def _install(layout: Layout) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [_PACKAGE],
        gateway=rattler.Gateway(cache_dir=layout.downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    draft = layout.scratch / "runtime"
    await rattler.install(
        packages,
        draft,
        alternative_target_prefix=layout.runtime,
        cache_dir=layout.downloads / "packages",
        show_progress=False,
    )
    draft.rename(layout.runtime)
