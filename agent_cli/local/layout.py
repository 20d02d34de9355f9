"""Where the starter model and its server are kept."""

from pathlib import Path


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.lock = root / "setup.lock"
        self.log = root / "ollama.log"
        # These two appear by a rename, once they are whole.
        self.runtime = root / "runtime"
        self.models = root / "models"
        self.binary = self.runtime / "bin" / "ollama"
        # Kept between attempts, so that a download can go on where it stopped.
        self.downloads = root / "downloads"
        self.weights = self.downloads / "weights"
        # Emptied before and after each attempt.
        self.scratch = root / "scratch"
