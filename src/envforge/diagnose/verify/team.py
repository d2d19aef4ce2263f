"""The ranks of a job: their messages to and from rank 0, and an all-reduce over them."""

import socket
from pathlib import Path
from typing import Any

from envforge.diagnose.verify.launch import Launch
from envforge.diagnose.verify.rendezvous import admit_ranks, join_leader
from envforge.diagnose.verify.report import RankReport, failed, skipped
from envforge.diagnose.verify.session import Session
from envforge.diagnose.verify.torch_checks import MIG_REASON, is_mig
from envforge.errors import OutsideError

Message = dict[str, Any]

_SHARE_OF_TIMEOUT = 0.8  # torch should give up first, because it can say why


class Team:
    def __init__(self, launch: Launch, seconds: float, shared: Path) -> None:
        self.launch = launch
        self.is_leader = launch.rank == 0
        self._seconds = seconds
        if self.is_leader:
            self._links = admit_ranks(launch, seconds, shared)
            self.leader_host = "127.0.0.1"
        else:
            link, self.leader_host = join_leader(launch, seconds, shared)
            self._links = {0: link}
        greetings = self.gather({"host": socket.gethostname()})
        self._hosts = {rank: one["host"] for rank, one in greetings.items()}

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

    def absence(self, rank: int) -> RankReport:
        """The report of a rank that sent none."""
        never_came = (
            f"it did not reach rank 0 in {self._seconds:g} s. Check that every rank runs "
            "envforge verify; --rank-timeout allows a slower start."
        )
        was_lost = "it ended or stopped answering before it reported"
        report = RankReport(rank, self._hosts.get(rank))
        report.add("rank", failed(was_lost if rank in self._hosts else never_came))
        return report

    def close(self) -> None:
        for link in self._links.values():
            link.close()


def check_all_reduce(
    team: Team, report: RankReport, session: Session | None, device: str | None
) -> None:
    """Every rank must call this, with a `device` on which its torch works.

    The ranks first agree to run the all-reduce, or some would wait in vain.
    """
    gpu = next(iter(report.facts["gpus"]), None)
    offers = team.gather({"device": device, "gpu": gpu})
    plan = team.broadcast(plan_all_reduce(offers, team.launch.size) if team.is_leader else {})
    if "port" in plan and session:
        session.check(
            "all-reduce",
            "communication.all_reduce_ranks",
            device=device,
            rank=team.launch.rank,
            size=team.launch.size,
            host=team.leader_host,
            port=plan["port"],
            seconds=session.seconds * _SHARE_OF_TIMEOUT,
        )
        # A rank that has its sum may still be serving the others, so none moves on before all.
        team.gather({})
        team.broadcast({})
    else:
        report.add("all-reduce", skipped(plan["obstacle"]))


def plan_all_reduce(offers: dict[int, Message], size: int) -> Message:
    """The port on which to meet, or the obstacle."""
    if unready := [rank for rank in range(size) if not offers.get(rank, {}).get("device")]:
        who = "any rank" if len(unready) == size else f"rank {', '.join(map(str, unready))}"
        return {"obstacle": f"there is no working torch device on {who}"}
    gpus = {rank: offer["gpu"] for rank, offer in offers.items() if offer["gpu"]}
    if 0 < len(gpus) < size:
        return {"obstacle": "some ranks test a GPU and others the CPU"}
    if any(map(is_mig, gpus.values())):
        return {"obstacle": MIG_REASON}
    owners: dict[object, int] = {}
    for rank, gpu in gpus.items():
        if (owner := owners.setdefault(gpu.get("uuid", rank), rank)) != rank:
            return {"obstacle": f"ranks {owner} and {rank} share a GPU, which NCCL refuses"}
    with socket.socket() as placeholder:
        placeholder.bind(("", 0))
        return {"port": placeholder.getsockname()[1]}
