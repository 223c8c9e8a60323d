import asyncio


def on_asyncio(test):
    """Runs an async test on asyncio, where pytest would give it to trio."""
    return lambda: asyncio.run(test(), debug=True)
