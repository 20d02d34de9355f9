"""A made-up shop. Its refunds are files in `refunds/`, in the working directory."""

from agent_cli import ToolError, tool, working_directory

ORDERS = {
    41: {"item": "mug", "cents": 800},
    42: {"item": "kettle", "cents": 3900},
    43: {"item": "teapot", "cents": 2450},
}


@tool(mutates=False)
def get_order(order: int) -> dict[str, object]:
    """Look up an order's item, and its price in cents."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool(mutates=True)
def refund(order: int, cents: int) -> dict[str, int]:
    """Pay an order back, once."""
    if order not in ORDERS or not 0 < cents <= ORDERS[order]["cents"]:
        raise ToolError("There is no such order, or it did not cost that much.")
    refunds = working_directory() / "refunds"
    refunds.mkdir(exist_ok=True)
    try:
        with (refunds / str(order)).open("x") as file:
            file.write(f"{cents}\n")
    except FileExistsError:
        raise ToolError(f"Order {order} has been refunded already.") from None
    return {"refunded_cents": cents}
