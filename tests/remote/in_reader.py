import sys


def network_libraries(_on_tile):
    """A reader has the run's process fetch everything, so it needs none of these."""
    return {"aiohttp", "botocore", "gcsfs"} & sys.modules.keys()
