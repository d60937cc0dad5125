"""Install one conda-forge package, with its dependencies, into a folder."""

import argparse
import asyncio

import rattler


async def install(spec: str, prefix: str) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", help="a conda match spec, such as 'llama.cpp ==9222'")
    parser.add_argument("prefix", help="the folder to install into")
    args = parser.parse_args()
    asyncio.run(install(args.spec, args.prefix))
