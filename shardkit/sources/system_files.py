"""Files and folders that an operating system or a tool leaves among the data."""

_NAMES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"__macosx", "icon\r", "@eadir", "#recycle", "lost+found"}
)
# Windows' data streams become files of their own when WSL or an archive copies them. The last
# is how Hadoop marks a folder in a bucket.
_ENDINGS = (
    *("zone.identifier", ":encryptable", ":oecustomproperty", ":smartscreen", ":mshield"),
    *("com.dropbox.attrs", "com.dropbox.attributes", ":com.apple.quarantine", ":$data"),
    "_$folder$",
)


def is_system_name(name: str) -> bool:
    name = name.lower()
    return name in _NAMES or name.endswith(_ENDINGS) or name.startswith("~$")


def is_hidden_or_system(name: str) -> bool:
    return name.startswith(".") or is_system_name(name)


def hidden_part(path: str) -> str:
    """Return a path up to its first hidden or system part, with its slash if that is a folder."""
    end = 0
    for part in path.split("/"):
        end += len(part) + 1
        if is_hidden_or_system(part):
            return path[:end]
    return ""
