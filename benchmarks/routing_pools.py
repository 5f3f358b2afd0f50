"""The synthetic worker pools of the routing simulation. No value here was measured on a real model.

The router's constants were tuned on `TUNING_POOLS`. `HELD_OUT_POOLS` was written before the tuning, and first run after
it. A held-out pool that is used for tuning must move to `TUNING_POOLS`, and be replaced by a new one.
"""

import random
from dataclasses import dataclass, field, replace

MEAN_DIFFICULTY_BY_KIND = {"feature": 0.0, "bug": 0.3, "test": -0.5, "docs": -1.5}
"""A worker whose skill equals a task's difficulty passes with probability 0.5."""


@dataclass(frozen=True)
class SimulatedModel:
    name: str
    tier: str
    price_usd: float
    """The cost of a dispatch of average size."""
    skill: float
    skill_offset_by_kind: dict[str, float] = field(default_factory=dict)
    skill_shift: float = 0
    """The change in skill in the second half of the tasks, when the alias resolves to another model."""
    reports_old_version: bool = False
    """Whether it still reports the old model's name after the shift."""

    def get_skill(self, task_kind, is_second_half):
        return self.skill + self.skill_offset_by_kind.get(task_kind, 0) + (self.skill_shift if is_second_half else 0)


def generate_random_pool(seed):
    """Return two to five models. Skill and price rise with the tier only on average, so some tiers are misleading."""
    rng = random.Random(f"pool {seed}")
    tier_indexes = [rng.choice((0, 1)), 2, *(rng.randrange(3) for _ in range(rng.randrange(4)))]
    return [
        SimulatedModel(
            name=f"m{index}",
            tier=("fast", "standard", "strong")[tier_index],
            price_usd=round(0.1 * 3.5**tier_index * rng.lognormvariate(0, 0.4), 3),
            skill=rng.gauss(0.6 + 0.8 * tier_index, 0.5),
            skill_offset_by_kind={task_kind: rng.gauss(0, 0.5) for task_kind in MEAN_DIFFICULTY_BY_KIND},
        )
        for index, tier_index in enumerate(sorted(tier_indexes))
    ]


SMALL = SimulatedModel("small", "fast", 0.1, 0.6)
MEDIUM = SimulatedModel("medium", "standard", 0.35, 1.5)
LARGE = SimulatedModel("large", "strong", 1.5, 2.2)

TUNING_POOLS = {
    "three tiers": [SMALL, MEDIUM, LARGE],
    "specialities": [
        replace(SMALL, skill_offset_by_kind={"test": 1.5, "bug": -1.5}),
        replace(MEDIUM, skill_offset_by_kind={"feature": 0.8, "test": -0.5}),
        replace(MEDIUM, name="other", price_usd=0.3, skill_offset_by_kind={"bug": 1.0, "feature": -1.0}),
        LARGE,
    ],
    "the cheapest is useless": [replace(SMALL, skill=-4), MEDIUM, LARGE],
    "a model gets worse": [replace(SMALL, skill=1.4, skill_shift=-4), MEDIUM, LARGE],
    "only the strongest can": [replace(SMALL, skill=-4), replace(MEDIUM, skill=-3), LARGE],
    **{f"random {seed}": generate_random_pool(seed) for seed in range(1, 11)},
}

HELD_OUT_POOLS = {
    "a free local model": [SimulatedModel("local", "fast", 0, 0.0), SimulatedModel("mid", "standard", 0.4, 1.6), LARGE],
    "two workers": [SimulatedModel("mini", "fast", 0.15, 1.0), SimulatedModel("max", "strong", 1.2, 2.0)],
    "no tiers given": [replace(model, tier="standard") for model in (SMALL, MEDIUM, LARGE)],
    "a model gets better": [replace(SMALL, skill=-2, skill_shift=4), MEDIUM, LARGE],
    "a model silently gets worse": [SMALL, replace(MEDIUM, skill_shift=-4, reports_old_version=True), LARGE],
    "one price for all": [replace(model, price_usd=0.5) for model in (SMALL, MEDIUM, LARGE)],
    **{f"random {seed}": generate_random_pool(seed) for seed in range(101, 121)},
}
