"""The ranks of a job, as rank 0 and the others see one another."""

import socket
from pathlib import Path
from typing import Any

from envforge.diagnose.verify.launch import Launch
from envforge.diagnose.verify.rendezvous import admit_ranks, join_leader
from envforge.errors import OutsideError

Message = dict[str, Any]


class Team:
    def __init__(self, launch: Launch, seconds: float, shared: Path) -> None:
        self.launch = launch
        self._seconds = seconds
        if self.is_leader:
            self._links = admit_ranks(launch, seconds, shared)
            self.leader_host = "127.0.0.1"
        else:
            link, self.leader_host = join_leader(launch, seconds, shared)
            self._links = {0: link}
        greetings = self.gather({"host": socket.gethostname()})
        self.hosts: dict[int, str] = {rank: one["host"] for rank, one in greetings.items()}

    @property
    def is_leader(self) -> bool:
        return self.launch.rank == 0

    def gather(self, message: Message) -> dict[int, Message]:
        """Rank 0 gets the message of each rank that is still there. The others get nothing."""
        if not self.is_leader:
            self._links[0].send(message)
            return {}
        received = {0: message} | {rank: link.receive() for rank, link in self._links.items()}
        return {rank: one for rank, one in sorted(received.items()) if one is not None}

    def broadcast(self, message: Message) -> Message:
        """Every rank gets the message of rank 0."""
        if self.is_leader:
            for link in self._links.values():
                link.send(message)
            return message
        received = self._links[0].receive()
        if received is None:
            raise OutsideError(
                f"Rank {self.launch.rank} on {socket.gethostname()} lost rank 0, "
                f"on {self.leader_host}, before the report was made.",
                "See the launcher's output for why rank 0 ended.",
            )
        return received

    def absence(self, rank: int) -> str:
        if rank in self.hosts:
            return "it ended or stopped answering before it reported"
        return (
            f"it did not reach rank 0 in {self._seconds:g} s. Check that every rank runs "
            "envforge verify; --rank-timeout allows a slower start."
        )

    def close(self) -> None:
        for link in self._links.values():
            link.close()
