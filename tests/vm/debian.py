"""Packages of any Debian suite and architecture, unpacked into the cache. The host's own apt state is left alone."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hatch_build import ROOT

CACHE = ROOT / ".cache" / "debian"


@cache
def mirror():
    listed = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    return next(uri for uri in subprocess.check_output(listed, text=True).split() if uri.endswith("/debian/"))


@dataclass(frozen=True)
class Archive:
    suites: tuple[str, ...]  # the first wins where several have a package
    architecture: str = "amd64"

    @cache  # noqa: B019
    def _options(self):
        """Fetches the lists once a run, so that the newest package is today's."""
        state = CACHE / "-".join(["lists", *self.suites, self.architecture])
        for directory in ("lists/partial", "archives/partial", "none"):
            (state / directory).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        (state / "sources.list").write_text("".join(f"deb {mirror()} {suite} main\n" for suite in self.suites))
        settings = {
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "none",
            "APT::Architecture": self.architecture,
            "APT::Architectures": self.architecture,
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        subprocess.run(["apt-get", *options, "-qq", "--error-on=any", "update"], check=True)
        return [*options, "--target-release", self.suites[0]]

    def _apt(self, program, *arguments, **options):
        return subprocess.check_output([program, *self._options(), *arguments], text=True, **options)

    def dependencies(self, package, pattern):
        """Those of its direct dependencies whose names match."""
        return re.findall(rf"Depends: ({pattern})$", self._apt("apt-cache", "depends", package), re.M)

    def closure(self, *packages):
        """All that apt would install for these on an empty system."""
        return re.findall(
            r"^Inst (\S+)", self._apt("apt-get", "-s", "--no-install-recommends", "install", *packages), re.M
        )

    def unpacked(self, name, *packages):
        directory = CACHE / f"{name}-{self.architecture}"
        if not directory.exists():
            self._options()
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                self._apt("apt-get", "download", "-qq", *packages, cwd=work)
                for archive in Path(work).glob("*.deb"):
                    subprocess.run(["dpkg", "-x", archive, Path(work, "files")], check=True)
                Path(work, "files").rename(directory)
        return directory
