"""Running a command under a lock, seeing who holds what, and revoking a lease."""

from typing import Annotated

import typer

from latchwork import Client, Holder, LockStatus, Waiter
from latchwork._cli import guard, output
from latchwork._cli.arguments import Limit, Program, duration
from latchwork._cli.command import Options, handling, lookalike, unwinding
from latchwork._cli.supervise import Supervised

_Name = typer.Argument(metavar="NAME", help="The lock's name.")


def lock(
    lw: Client,
    name: Annotated[str, _Name],
    command: Program,
    ttl: Annotated[float, duration("--ttl", "How long a dead holder blocks others.")] = 30,
    wait: Annotated[float | None, duration("--wait", "Exit 75 if still busy after this long. By default wait.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Take it as a reader.")] = False,
) -> None:
    """Run a command under a lock: flock across machines."""
    with unwinding(), lw.lock(name, ttl=ttl, wait=wait, shared=shared) as lease:
        supervised = Supervised(lease, ttl)
        with handling(guard.PASSED_ON, supervised.pass_on):
            status = supervised.run(command, {})
    raise typer.Exit(status)


def locks(
    lw: Client,
    options: Options,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this lock's holders and waiters.")] = None,
    limit: Limit = None,
) -> None:
    """List the locks in use, the most waited for first."""
    if name is not None:
        status = _in_use(lw, name)
        _show_one(status, options)
        if not options.json and (status.waiting or any(one.waits_for for one in status.holders)):
            _show_waits([status], lw.locks())
        return
    found = sorted(lw.locks(), key=lambda status: (-status.waiting, -_held_for(status)))
    shown = found[: options.most_rows(limit)]
    if options.json:
        output.json_array(shown)
    else:
        empty = f'No locks are in use in the namespace "{lw.namespace}".'
        output.table(["Lock", "Holder", "Held for", "Waiting", "Longest wait"], map(_row, shown), empty)
        _show_waits(shown, found)
    if len(shown) < len(found):
        output.note(f"these are {len(shown):,} of {len(found):,}; --limit 0 shows all")


def revoke(
    lw: Client,
    options: Options,
    name: Annotated[str, _Name],
    token: Annotated[int | None, typer.Argument(metavar="TOKEN", help="Which lease, if there are several.")] = None,
) -> None:
    """Take a lock away from its holder."""
    holders = [one for one in _in_use(lw, name).holders if token in (None, one.token)]
    if not holders:
        raise ValueError(f'"{name}" has no holder' + ("" if token is None else f" with the token {token}"))
    if len(holders) > 1:
        raise ValueError(
            f'"{name}" has {len(holders)} holders; add the token of one, which `latchwork locks NAME` shows'
        )
    (holder,) = holders
    options.confirm(f'Revoke "{name}", held by {_process(holder)} for {output.span(output.age(holder.since))}?')
    if not lw.lock(name).revoke(holder.token):
        raise ValueError(f'that lease on "{name}" has already ended')
    ends = [output.when(one.expires) for one in lw.lock(name).status().holders if one.token == holder.token]
    passing = f"passes on when its holder lets go, or {ends[0]}" if ends else "has passed on"
    output.say(f'Revoked "{name}". The lock {passing}.')


def _in_use(lw: Client, name: str) -> LockStatus:
    status = lw.lock(name).status()
    if not status.holding and not status.waiting:
        guess = lookalike(name, [one.name for one in lw.locks()])
        raise ValueError(f'nobody holds or waits for "{name}"' + (f'; did you mean "{guess}"?' if guess else ""))
    return status


def _show_one(status: LockStatus, options: Options) -> None:
    if options.json:
        output.json_value(status)
        return
    rows: list[list[output.Cell]] = []
    for holder in status.holders:
        role = output.styled("revoked", "yellow") if holder.revoked else "reads" if holder.shared else "holds"
        since = output.when(holder.since)
        rows.append([role, _process(holder), since, str(holder.token), output.when(holder.expires)])
    for waiter in status.waiters:
        role = "waits to read" if waiter.shared else "waits"
        rows.append([role, _process(waiter), output.when(waiter.since), "", ""])
    output.table(["Role", "Process", "Since", "Token", "Expires"], rows)
    if unlisted := status.holding + status.waiting - len(rows):
        output.say(f"and {unlisted:,} more")


def _show_waits(shown: list[LockStatus], in_use: list[LockStatus]) -> None:
    """The holders that wait for another lock, where one of the two is shown, and whom they wait for."""
    names = {status.name for status in shown}
    holders = {status.name: _holders(status) for status in in_use}
    rows: list[list[output.Cell]] = [
        [_process(holder), status.name, holder.waits_for, holders.get(holder.waits_for, "")]
        for status in in_use
        for holder in status.holders
        if holder.waits_for and not names.isdisjoint([status.name, holder.waits_for])
    ]
    if rows:
        output.say("")
        output.table(["Process", "Holds", "Waits for", "Held by"], rows)


def _holders(status: LockStatus) -> str:
    if not status.holders:
        return "passing on"
    first = status.holders[0]
    return _process(first) + ", revoked" * first.revoked + f" +{status.holding - 1}" * (status.holding > 1)


def _row(status: LockStatus) -> list[output.Cell]:
    longest = output.span(output.age(status.waiters[0].since)) if status.waiters else ""
    held_for = output.span(_held_for(status)) if status.holders else ""
    return [status.name, _holders(status), held_for, status.waiting, output.styled(longest, "yellow")]


def _held_for(status: LockStatus) -> float:
    return max((output.age(holder.since) for holder in status.holders), default=0)


def _process(process: Holder | Waiter) -> str:
    return f"{process.host} (pid {process.pid})"
