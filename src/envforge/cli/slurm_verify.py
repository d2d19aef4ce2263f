"""`verify --slurm`. Imported only when it runs."""

from dataclasses import replace

import typer

from envforge.cli import console
from envforge.cli.slurm_jobs import exit_for_failure, job_folder, modules, run_jobs, work_resources
from envforge.cli.slurm_options import VerifyFlags
from envforge.diagnose.verify.environment import find_environment
from envforge.diagnose.verify.session import Options
from envforge.errors import Refusal
from envforge.slurm import tasks
from envforge.slurm.outcome import State


def verify_in_job(options: Options, flags: VerifyFlags, as_json: bool) -> None:
    environment = find_environment(options.settings, options.prefix, options.python)
    by_python = environment.python and not options.prefix
    arguments = [
        f"--python={environment.python}" if by_python else f"--prefix={environment.prefix}",
        f"--device={'cuda' if options.wants_gpu else 'cpu'}",
        f"--timeout={options.seconds:g}",
        f"--rank-timeout={options.rank_seconds:g}",
        *(["--json"] if as_json else []),
    ]
    gpus = flags.tasks_per_node if options.wants_gpu else 0
    resources = replace(
        work_resources(flags, tasks.VERIFY_TIME, gpus, None),
        nodes=flags.nodes,
        ntasks_per_node=flags.tasks_per_node,
    )
    job = tasks.verify_job(arguments, resources, job_folder(flags, "verify"), modules(flags))
    (outcome,) = run_jobs(options.settings, [job], flags, as_json)
    report = tasks.read_report(job)
    document = tasks.find_document(report, "checks")
    is_verdict = outcome.state is State.COMPLETED or (
        outcome.state is State.FAILED and outcome.exit_status == Refusal.exit_code
    )
    if not (is_verdict and (document if as_json else report)):
        exit_for_failure([outcome], as_json)
    if document and as_json:
        console.print_json({**document, "jobs": [outcome.to_json()]})
    else:
        print(report, end="")
    if outcome.state is not State.COMPLETED:
        console.progress(outcome.summary)
        raise typer.Exit(Refusal.exit_code)
