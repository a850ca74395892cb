"""What follows the first screen, for the terminal, the page and a notebook alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.bound import has_bounds
from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.survey import Survey
from fl_fair.core.names import display
from fl_fair.core.notions import NOTIONS
from fl_fair.report import formats
from fl_fair.report.outline import (
    Badge,
    Block,
    Figures,
    Key,
    Paragraph,
    Points,
    Row,
    Section,
    Tiles,
)
from fl_fair.report.subject import Subject
from fl_fair.report.tradeoff import Tradeoff
from fl_fair.report.words import (
    action,
    candidate,
    controls,
    measures,
    origin,
    scores,
    summed,
    tables,
)
from fl_fair.report.words.explanation import beyond_the_budget, explanation, part_meaning
from fl_fair.report.words.measures import calibration_summary, change_sentences, impact_meaning
from fl_fair.report.words.phrases import FAMILIES
from fl_fair.report.words.screen import present_model
from fl_fair.report.words.who import who
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.summary import summary_of

# The most rows of a table, in brief and in full.
BRIEF, FULL = 12, 2_000
_MOST_PERIODS = 24


def sections(subject: Subject, most: int, frontier: Tradeoff | str = "") -> list[Section]:
    """Tables have at `most` so many rows. `frontier` may be why there is none."""
    if (audit := subject.audit) is None:
        return []
    write, alone = _Writer(subject, audit, most), audit.one_client
    everywhere = "" if alone else f", over all {audit.sites}"
    kind = "How large is the disparity?" if alone else "What kind of disparity is it?"
    survey = subject.survey
    if subject.across:
        notes = [Points(subject.rule_notes)] if subject.rule_notes else []
        return _filled(
            ("groups", "How does each group fare, over all sites?", write.groups()),
            ("impact", "What are the selection rates and impact ratios?", write.impact()),
            ("precision", "Does a prediction mean the same for every group?", write.precision()),
            ("decomposition", "What kind of disparity is it?", summed.section(subject.across)),
            ("postprocessing", "What does the rule do?", notes),
            ("rounds", "How did it change over the rounds?", write.rounds(subject.run)),
            ("frontier", "What does the global budget cost?", write.cost(frontier)),
        )
    if survey and (found := survey.scores):
        return _filled(
            (
                "groups",
                f"How does each group fare{everywhere}?",
                scores.groups_section(found, most),
            ),
            ("cutoffs", "Who would a cut-off select?", scores.cutoffs_section(found)),
            (
                "ranking",
                "Does the score rank every group as well?",
                scores.ranking_section(found, most),
            ),
            ("decomposition", kind, write.decomposition(of_bands=True)),
            ("clients", f"Which {audit.sites} stand out?", write.clients()),
        )
    against = survey.against if survey else None
    return _filled(
        (
            "candidate",
            "Is the candidate fairer, and as good?",
            candidate.section(audit, against, most) if against else (),
        ),
        ("present", "What of the present model?", present_model(subject, audit) if against else ()),
        ("controls", "How do like people compare?", controls.section(audit, most)),
        ("groups", f"How does each group fare{everywhere}?", write.groups()),
        ("impact", "What are the selection rates and impact ratios?", write.impact()),
        ("precision", "Does a prediction mean the same for every group?", write.precision()),
        ("periods", "Has it changed over time?", write.periods()),
        ("each", "How does each column fare alone?", write.columns()),
        ("postprocessing", "Before and after post-processing", write.postprocessing()),
        ("decomposition", kind, write.decomposition()),
        ("rounds", "How did it change over the rounds?", write.rounds(subject.run)),
        ("clients", f"Which {audit.sites} stand out?", write.clients()),
        ("frontier", "What does fairness cost?", write.cost(frontier)),
    )


def _filled(*contents: tuple[str, str, Iterable[Block]]) -> list[Section]:
    return [Section(name, title, found) for name, title, blocks in contents if (found := [*blocks])]


@dataclass(frozen=True)
class _Writer:
    """Each method gives the blocks of one section, or none if it does not apply."""

    subject: Subject
    audit: Audit
    most: int

    def groups(self) -> Iterator[Block]:
        lead = "The least favoured group comes first."
        if self.audit.counts.controls:
            lead += " These rates are raw."
        if self.audit.accuracy is not None:
            lead += " A rate of right or wrong decisions is a share of those with one true outcome."
        yield Paragraph(lead, "lead")
        yield tables.groups_table(self.audit).cut(self.most)

    def impact(self) -> Iterator[Block]:
        audit, survey = self.audit, self.subject.survey
        yield Paragraph(impact_meaning(audit, survey.unknown_rows if survey else None))
        yield measures.impact_table(audit).cut(self.most)
        if (sites := measures.sites_table(audit, self.most)).rows:
            yield Paragraph(f"At each {audit.site}, worst first", "heading")
            yield sites.cut(self.most, sum(row.client is not None for row in audit.impact))
        small = ["The four-fifths rule takes a ratio under 0.8 as a sign of adverse impact."]
        if audit.intervals:
            small.append("Each interval holds its true value 95 times in 100, so a few may miss.")
        small.append("A small group has under 30 rows, or under 2% of a place’s rows.")
        if audit.reference is None:
            small.append("If both are so, it is not taken as the best-off one.")
        small.append("These figures are no finding that a law is met or broken.")
        yield Paragraph(" ".join(small), "small")

    def precision(self) -> Iterator[Block]:
        if not self.audit.error_rates:
            return
        yield Paragraph(
            "Predictive parity asks that a prediction is right equally often in every group. Where "
            "the groups’ true outcomes differ, a model cannot in general have both that and equal "
            "error rates.",
            "lead",
        )
        yield measures.precision_table(self.audit).cut(self.most)
        if self.subject.survey:
            yield from self._calibration(self.subject.survey, "")

    def _calibration(self, part: Survey, end: str) -> Iterator[Block]:
        """`end` ends the names of a single column's figures."""
        if part.calibration is None:
            return
        yield Paragraph(f"Calibration by {part.title}" if end else "Calibration", "heading")
        guide = (
            "If a score means the same for every group, the lines coincide. They show the largest "
            "groups, with 95% intervals. The table compares each group with all the others, score "
            "by score, and its intervals hold for all groups at once."
        )
        yield Figures(
            {f"calibration{end}": "Each group's rate of the outcome in each band of scores"},
            [Paragraph(calibration_summary(part.calibration)), Paragraph(guide, "small")],
        )
        yield measures.calibration_table(part.calibration).cut(self.most)

    def periods(self) -> Iterator[Block]:
        if not (survey := self.subject.survey) or not survey.periods:
            return
        yield from self._periods(survey, "")
        small = "Each period is judged on its own rows, and its outcome allows for their number."
        if self.audit.intervals:
            small += (
                " The vertical lines are 95% intervals. Where no gap changes, a change is named in "
                f"at most one audit in twenty, however many periods, groups and {self.audit.sites} "
                "there are."
            )
        yield Paragraph(small, "small")

    def _periods(self, part: Survey, end: str) -> Iterator[Block]:
        for sentence in change_sentences(part):
            yield Paragraph(sentence, "alert" if part.changes else "plain")
        yield Figures(
            {
                f"rates_by_period{end}": "The selection rates of the largest groups in each period",
                f"gap_by_period{end}": "The largest gap between two groups in each period",
            }
        )
        table = measures.audits_table("Period", part.periods)
        latest = table.rows[-max(self.most, _MOST_PERIODS) :]
        yield replace(table, rows=latest, first=_MOST_PERIODS).cut(len(latest), len(table.rows))

    def columns(self) -> Iterator[Block]:
        if not (survey := self.subject.survey) or not survey.each:
            return
        yield Paragraph(f"The other sections are about {survey.title} together.")
        yield measures.columns_table(survey)
        for number, part in enumerate(survey.each.values(), 1):
            yield Paragraph(f"By {part.title} alone", "heading")
            yield Points([part.audit.verdict, *who(part.audit)])
            yield measures.impact_table(part.audit).cut(self.most)
            yield Paragraph(impact_meaning(part.audit, part.unknown_rows))
            if (sites := measures.sites_table(part.audit, self.most)).rows:
                yield replace(sites, folded=f"At each {self.audit.site}, worst first")
            if part.audit.error_rates and self.most == FULL:
                yield measures.precision_table(part.audit)
                yield from self._calibration(part, f"_{number}")
            if part.periods:
                yield Paragraph(f"Over time, by {part.title}", "heading")
                yield from self._periods(part, f"_{number}")

    def postprocessing(self) -> Iterator[Block]:
        if (before := self.subject.before) is None:
            return
        yield Paragraph(
            "A decision rule was put on top of the trained model. The verdict, the decomposition "
            "and the clients are those of the model with its rule.",
            "lead",
        )
        yield Figures(
            {"before_and_after": "Global and local disparity, before and after post-processing"},
            [tables.changes_table(self.audit, before)],
        )
        yield Points(self.subject.rule_notes)

    def decomposition(self, *, of_bands: bool = False) -> Iterator[Block]:
        audit, notion = self.audit, NOTIONS[self.audit.notion]
        told = "true outcome" if notion.by_prediction else "prediction"
        if of_bands:
            told = "band of values"
        among = notion.among.format(positive=display(audit.counts.pos_label))
        if audit.counts.controls:
            among += f", beyond what is known from {controls.names(audit.counts)}"
        lead = f"Disparity is how much the {told} reveals about a person’s group{among}; 0 bits is "
        if audit.one_client:
            lead += f"nothing. It takes several {audit.sites} to split it into parts."
        else:
            lead += (
                f"nothing. Global disparity, over all {audit.sites} together, is unique plus "
                f"redundant. Local disparity, within {audit.sites}, is unique plus masked."
            )
        yield Tiles(tables.headlines(audit, self.subject.before))
        yield Paragraph(lead, "lead")
        if not audit.one_client:
            described = {"decomposition": "Global and local disparity, each split into its parts"}
            yield Figures(described, [Key([self._part(part) for part in PARTS])])
        yield Points([*explanation(audit), *(() if of_bands else beyond_the_budget(audit))])
        yield tables.figures_table(audit)
        small = f"A gap is the largest difference between two groups’ rates of one {told}."
        if audit.intervals:
            small += (
                " The noise floor is what a perfectly fair model would show, on average, on this "
                "many rows. The true value is net of that noise, so it can lie below the measured "
                "one. “Within noise” means that it could be zero."
            )
        yield Paragraph(small, "small")

    def _part(self, part: str) -> Row:
        audit, amount, badges = self.audit, "", []
        if formats.is_defined(audit, "global"):
            amount = f"{formats.bits(getattr(audit, part))} bits"
            if formats.within_noise(audit, part):
                badges.append(Badge("within noise"))
        return Row(part.capitalize(), [amount, part_meaning(audit, part)], tuple(badges), part)

    def rounds(self, run: RunFiles | None) -> Iterator[Block]:
        if run is None:
            return
        if self.subject.before:
            yield Paragraph("These are the trained model's, before post-processing.", "lead")
        if self.subject.spent:
            text = "Earlier rounds carry more privacy noise than the last, so they are rough."
            yield Paragraph(text, "lead")
        yield Figures(
            {
                "rounds": "The figures of each round",
                "disparity_by_round": "The parts of global and local disparity in each round",
                "accuracy_by_round": "Accuracy and its three bounds in each round",
            },
            wide=True,
        )
        if has_bounds(self.audit.counts) and not self.subject.across:
            yield Paragraph(
                f"The ceiling is the most that {FAMILIES[run.config['bound']['family']]} could "
                "reach within the budgets. The best rule adjusts this model’s predictions at each "
                "client, to meet the budgets or to keep the model’s own disparities. All three are "
                "fitted and scored on the same rows, so small clients flatter them.",
                "small",
            )
        yield Points([*origin.partial_rounds(run), *origin.sent(summary_of(run).method)])
        table = tables.rounds_table(run, self.subject.kept_round)
        yield replace(table, folded="Every round as a table (disparities in bits)")

    def clients(self) -> Iterator[Block]:
        audit, sites = self.audit, self.audit.sites
        if len(audit.clients) < 2:
            return
        yield Figures(
            {
                "worst_clients": f"The disparity at the worst {sites}, against their noise floors",
                "client_rates": f"Each group's rate at the worst {sites}",
            }
        )
        yield Figures({"all_clients": f"Every {audit.site}'s disparity by its size"}, wide=True)
        table = tables.clients_table(audit, self.most, brief=self.most == BRIEF)
        yield table.cut(self.most, len(audit.clients))
        if audit.intervals:
            yield Paragraph(
                f"The {sites} beyond noise come first, and then the rest, each by disparity net of "
                f"its noise floor. The p-values allow for the number of {sites}.",
                "small",
            )

    def cost(self, frontier: Tradeoff | str) -> Iterator[Block]:
        audit = self.audit
        if isinstance(frontier, Tradeoff):
            yield from self._frontier(frontier)
        elif frontier:
            yield Paragraph(frontier)
        if not audit.fixes or audit.outcome != "over" or self.subject.before:
            return
        if remedies := list(action.remedies(audit)):
            yield Points(remedies)
        if self.most == BRIEF:
            return
        yield tables.fixes_table(audit)
        small = (
            "Held-out accuracy is cross-fitted: each half of the rows is scored by a rule fitted "
            "on the other. Each leaves the margin for new people. The cost is counted from the "
            "best rule with no budget"
        )
        if audit.unconstrained_accuracy:
            small += f", which reaches {audit.unconstrained_accuracy:.1%}"
        if audit.fixes[0].from_scores:
            small += ". These fixes use the model’s scores, so they can lie above the frontier."
        else:
            small += ". They are priced from the decisions alone, so a fix costs at most this."
        if not audit.budget.group_blind:
            option = "bound.group_blind=true" if self.subject.run else "--group-blind"
            small += f" They decide by each person’s group; {option} prices those that do not."
        small += " A model that is trained with strategy=budget needs no rule."
        yield Paragraph(small, "small")

    def _frontier(self, frontier: Tradeoff) -> Iterator[Block]:
        audit, budget, subject = self.audit, self.audit.budget, self.subject
        lead = (
            "The frontier is the best accuracy that a decision rule on the model’s "
            f"{'score bins' if frontier.from_scores else 'predictions'} can reach within a budget"
        )
        if frontier.volume is not None:
            lead += f", while it gives {frontier.volume:.1%} of the people the favourable decision"
        if subject.before:
            lead += (
                ". It is in-sample, on the rows that the rule was fitted on. The two models are "
                f"placed by their figures on the {subject.row_noun}s, so they need not lie on it."
            )
        else:
            lead += (
                ". It is in-sample: each rule is fitted and scored on the same rows, so small "
                f"{audit.sites} flatter it."
            )
        yield Paragraph(lead, "lead")
        described = {
            "frontier_curves": "The best accuracy against the budget, and the model's place",
            "frontier_surface": "The best accuracy over both budgets, and the model's place",
        }
        yield Figures(described, wide=True)
        small, local = [], "" if audit.one_client else "local "
        if not audit.one_client:
            small.append(
                "Against a single budget, a model stands at the least that it meets both ways."
            )
            each = budget.worst_client or isinstance(budget.local_budget, Mapping)
            if each or budget.unit != "bits":
                small.append(f"The worst {audit.site} sets its place under the local budget.")
        if not subject.before and formats.within_noise(audit, "local_disparity"):
            small.append(
                f"The {local}disparity is within noise, so what a {local}budget costs here may "
                "only be the price of evening out chance."
            )
        if budget.group_blind:
            small.append("The rules do not look at the group.")
        yield Paragraph(" ".join(small), "small")
