"""The command that shows and clears the cache."""

from typing import Annotated

import typer


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that it holds.")] = False,
) -> None:
    """Show the cache of embeddings and prepared pools, or clear it."""
    from torchbudget.core import cache

    if cache.folder() is None:
        print("The cache is off, by TORCHBUDGET_CACHE.")
        return
    if clear:
        cache.shrink(0)
    used, limit = cache.size() / 1e6, cache.MAX_BYTES / 1e6
    print(f"{cache.folder()} holds {used:,.0f} MB of at most {limit:,.0f} MB.")


COMMANDS = (cache,)
