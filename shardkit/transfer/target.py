"""What differs between sending to a bucket and to a file system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from shardkit.storage.conditions import Condition
from shardkit.transfer.content import Content
from shardkit.transfer.journal import Unfinished
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.source_file import SourceFile


class Target(ABC):
    def check(self, files: Sequence[SourceFile]) -> None:  # noqa: B027
        """Refuse now what the store would refuse later. Most show their limits only then."""

    @abstractmethod
    def write(self, content: Content, metered: MeteredUpload, condition: Condition) -> bool:
        """Replace an object in one step, using what an earlier try left, or raise `StartAgain`.

        Return whether an object of the right size under that name must now be this one.
        """

    @abstractmethod
    def discard(self, unfinished: Unfinished) -> None:
        """Remove what the journal lists."""

    @abstractmethod
    def abort(self, file: SourceFile) -> int:
        """Remove our unfinished uploads of a file, listed or not, and return their number."""
