"""Where programs keep temp files and caches. A step may write there, and nothing of it stays."""

import os
from collections.abc import Mapping
from contextlib import suppress

from hillclimbd.runner.sandbox.path_access import PathAccess, existing, real

TEMP_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")

# Tools fail, or complain, if they cannot write here. By variable, with its default below the home.
_WRITTEN = {
    "XDG_CACHE_HOME": ".cache",
    "CCACHE_DIR": ".cache/ccache",
    "CUDA_CACHE_PATH": ".nv",
    "CUPY_CACHE_DIR": ".cupy",
    "CYTHON_CACHE_DIR": ".cython",
    "DOTNET_CLI_HOME": ".dotnet",
    "GOCACHE": ".cache/go-build",
    "MPLCONFIGDIR": ".cache/matplotlib",
    "NUMBA_CACHE_DIR": ".cache/numba",
    "TORCH_EXTENSIONS_DIR": ".cache/torch_extensions",
    "TRITON_CACHE_DIR": ".triton",
    "TRITON_HOME": ".triton",
    "UV_CACHE_DIR": ".cache/uv",
    "ZIG_GLOBAL_CACHE_DIR": ".cache/zig",
    "npm_config_cache": ".npm",
}
# These hold downloads, which an empty folder cannot stand in for.
_DOWNLOADS = (
    *("CARGO_HOME", "GOMODCACHE", "GOPATH", "GRADLE_USER_HOME"),
    *("HF_HOME", "JULIA_DEPOT_PATH", "MAVEN_USER_HOME", "TORCH_HOME"),
)


def home_of(environment: Mapping[str, str]) -> str:
    return environment.get("HOME") or os.path.expanduser("~")


def private_folders(environment: Mapping[str, str]) -> set[str]:
    """The home is one, because any tool may want a new dot folder in it."""
    home = home_of(environment)
    downloads = filter(os.path.isabs, (environment.get(name, "") for name in _DOWNLOADS))
    named = existing(
        [*TEMP_FOLDERS, home, f"{home}/go", *downloads, *_places(environment).values()]
    )
    return {folder for folder in named - {"/"} if os.path.isdir(folder)}


def work_folders(environment: Mapping[str, str]) -> list[str]:
    """Return the user's own folders in their home, where a write that vanished would mislead."""
    with suppress(OSError), os.scandir(home_of(environment)) as entries:
        folders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
        return [folder.path for folder in folders if not folder.name.startswith(".")]
    return []


def redirect(environment: Mapping[str, str], areas: PathAccess, temp: str) -> dict[str, str]:
    """Return variables that move the caches which a step cannot write into its temp folder."""
    places = _places(environment)
    present = {name: _existing_part(place) for name, place in places.items()}
    read_only = {path for path in set(present.values()) if areas.of(real(path)) == "readable"}
    moved = {name: f"{temp}/{_WRITTEN[name]}" for name in places if present[name] in read_only}
    if cache := moved.get("XDG_CACHE_HOME"):
        os.mkdir(cache)
        # Downloads stay within reach, and so do the caches that the step may write.
        with suppress(OSError), os.scandir(places["XDG_CACHE_HOME"]) as entries:
            for entry in entries:
                if f"{cache}/{entry.name}" not in moved.values():
                    os.symlink(entry.path, f"{cache}/{entry.name}")
    if areas.of("/tmp") == "readable":  # Java ignores TMPDIR.
        own = environment.get("JAVA_TOOL_OPTIONS", "")
        moved["JAVA_TOOL_OPTIONS"] = f'-Djava.io.tmpdir="{temp}" -XX:-UsePerfData {own}'.strip()
    return moved


def _places(environment: Mapping[str, str]) -> dict[str, str]:
    home = home_of(environment)
    stated = {name: environment.get(name, "") for name in _WRITTEN}
    return {
        name: stated[name] if stated[name].startswith("/") else f"{home}/{default}"
        for name, default in _WRITTEN.items()
    }


def _existing_part(path: str) -> str:
    while path and not os.access(path, os.F_OK):
        path = path.rpartition("/")[0]
    return path or "/"
