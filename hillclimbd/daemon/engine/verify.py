"""`hillclimb verify`: scores one solution on leased cores, outside any run."""

from collections.abc import Iterator
from functools import partial

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.replies import Verification
from hillclimb_client.protocol.statistics import median, standard_deviation, typical_deviation
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.scratch_run import failure_of, open_scratch_run
from hillclimbd.daemon.search.limits import first_value
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.hooks import CheckInterface
from hillclimbd.model.outcomes import Written
from hillclimbd.model.problem import Problem
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.steps import Load
from hillclimbd.rpc.link import Emit


async def verify(
    sender: StepSender, load: Load, repeat: int | None, holdout: bool, emit: Emit
) -> Verification:
    """Score the one seed of `load`, or else the problem's baseline."""
    plan = await sender.send(load)
    if not plan.seeds and not plan.problem.has_baseline_code:
        raise InvalidArgument(f"{plan.source} has no baseline file. Name one with --solution.")
    if holdout and not plan.problem.holdout:
        raise InvalidArgument(f"{plan.source} has no holdout. Leave out --holdout.")
    async with open_scratch_run(sender, load, plan, emit) as scratch:
        [subject], [files] = scratch.subjects, scratch.files
        trial = subject.trial
        await _measure(scratch.measurer, subject, repeat or plan.problem.n_replicates, holdout)
        if plan.problem.interface and not trial.failure:
            await _check_interface(sender, scratch.measurer.context, subject.candidate)

    for measured in trial.failure, trial.tests, trial.holdout:
        if measured and measured.error:
            where = " on the holdout" if measured is trial.holdout else ""
            advice = (
                f" There is also a fault in {files.params_error}." if files.params_error else ""
            )
            raise failure_of(
                measured, f"The solution has no score{where}: {measured.error}", advice
            )
    runs = filter(None, [*trial.replicates.values(), trial.tests, trial.holdout])
    denials = dict.fromkeys(denial for run in runs for denial in run.denials)
    return Verification(
        metric=plan.problem.metric,
        score=median(trial.scores),
        scores=trial.scores,
        noise=typical_deviation(trial.scores),
        standard_deviation=standard_deviation(trial.scores),
        holdout=trial.holdout_score,
        tests_passed=True if trial.tests else None,
        replicates=[each.model_dump() for _, each in sorted(trial.replicates.items())],
        warnings=[*scratch.warnings, *denials, *_missed_limits(plan.problem, files, trial)],
    )


def _missed_limits(problem: Problem, files: Written, trial: Trial) -> Iterator[str]:
    """A relative limit needs the baseline too, which only a run measures."""
    for limit in (each for each in problem.limits if not each.relative):
        if miss := limit.miss(first_value(problem, files, trial, limit.name), limit.bound):
            yield f"It is beyond a limit: {miss.text}."


async def _measure(measurer: Measurer, subject: Subject, count: int, holdout: bool) -> None:
    trial = subject.trial
    await measurer.replicates(subject, range(count), count > 1, trial.apply)
    if measurer.context.problem.unit_tests and not trial.failure:
        trial.apply(await measurer.tests(subject))
    if holdout and not trial.failure:
        await measurer.holdout(subject, trial.apply)


async def _check_interface(sender: StepSender, context: RunContext, candidate: str) -> None:
    step = partial(CheckInterface, context=context, search=sender.search, candidate=candidate)
    violations = await sender.run_chore("checking the interface", lambda on: step(on=on))
    if violations:
        raise FailedPrecondition(
            f"The solution's output does not fit {context.problem.interface}:\n{violations}"
        )
