"""A program that installs one conda-forge package. Its arguments are SPEC and PREFIX.

It runs as a separate process because rattler stays in memory once imported, and its threads can
crash an interpreter that is exiting.
"""

import asyncio
import os
import sys

import rattler


async def main(spec: str, prefix: str) -> None:
    try:
        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # Rattler's errors share no base class.
        print(str(error) or type(error).__name__, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
