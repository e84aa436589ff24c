"""Installs the conda-forge packages that a list names into a folder. It needs no conda."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(package_list: Path, prefix: Path) -> None:
    lines = package_list.read_text().splitlines()
    specs = [line for line in lines if line and not line.startswith("#")]
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package_list", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    asyncio.run(install(arguments.package_list, arguments.prefix.resolve()))
    # One of rattler's threads may still be in the interpreter, and aborts it if it shuts down.
    os._exit(0)
