"""The base of users' own attribute learners."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeBuyer, AttributeTrace
from torchbudget.attributes.gradient import MAX_READS
from torchbudget.core.guard import interruptible
from torchbudget.core.settings import Domain, PerRun
from torchbudget.engines.block import Block
from torchbudget.engines.own.classes import ClassRecipe
from torchbudget.engines.own.recipe import ARGUMENTS, Recipe
from torchbudget.engines.own.steps import Walk
from torchbudget.user_code import own

_STATE = "state_"  # starts the names of the user's buffers
_READS = Domain(f"must be from 1 to {MAX_READS:,}.", lambda k: 1 <= k <= MAX_READS, whole=True)


class _Recipes(dict[Any, Recipe]):
    """Tracing is slow, so copies of a learner share what it has traced. A pickle holds none."""

    def __deepcopy__(self, _: Any) -> "_Recipes":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recipes, ()


class AttributeLearner(AttributeBuyer):
    """Your own linear learner that reads k attributes of each example.

    A subclass declares its per-run parameters in ``defaults``, and four static methods in plain
    torch, for one run. The library batches them, reads and charges for the columns, and saves.

        start: Returns the state, a dict of tensors or numbers.
        choose: Returns k columns. It may name ``uniform``, k draws from the run's own stream.
        update: Returns the keys of the state that change. It may name ``uniform``, ``columns``,
            their ``values`` and ``y``.
        linear: Returns the weight and the bias.

    Under OneVsRest each class has a state of its own, and learns +1 against −1.

    Each may also name ``n_features``, ``k``, ``step``, any parameter, and any key of the state.

    Args:
        k: Reads of each example. A column chosen twice is charged twice.
    """

    defaults: ClassVar[dict[str, float]] = {}

    takes_classes = True

    _domains = {"k": _READS}
    _least_piece = 4
    _takes_signals = True

    k: Tensor

    def __init__(self, n_features: int, k: PerRun = 4, **options: Any) -> None:
        states = [name for name in own.domains(type(self)) if name.startswith(_STATE)]
        own.refuse_clashes(type(self), {*ARGUMENTS, *states, *self._reserved_names()})
        parameters = own.take_parameters(type(self), options, ("k", "max_attributes"))
        super().__init__(n_features, {**parameters, "k": k}, **options)
        self._recipes = _Recipes()
        self._start()
        self._groups()
        self._groups(("linear",))

    @property
    def runs_users_code(self) -> bool:
        return True

    def _add_heads(self, n_heads: int) -> None:
        self._options["n_classes"], self._recipes = n_heads, _Recipes()
        for key, values in self._state_of(slice(None)).items():
            self._add_state(_STATE + key, n_heads, *values.shape[1:], dtype=values.dtype)
            self._put(slice(None), {key: values[:, None]})
        self._prepared.clear()

    def _moved(self) -> None:
        """What was traced for another device holds tensors there."""
        self._recipes = _Recipes({k: r for k, r in self._recipes.items() if self.device in k})

    @classmethod
    def _all_domains(cls) -> dict[str, Domain]:
        return own.domains(cls) | super()._all_domains()

    @classmethod
    def _own_defaults(cls) -> dict[str, float]:
        return {name: float(cls.defaults[name]) for name in own.domains(cls)}

    def _start(self) -> None:
        self._keys: list[str] = []
        for k, runs in self._runs_by_k().items():
            recipe = Recipe(type(self), self.n_features, k, self.device, self.backend)
            given = self._parameters_of(runs) | {"step": self.examples_seen[runs].double()}
            state = recipe.start(given)
            if not self._keys:
                self._keys = list(state)
                for key, values in state.items():
                    self._add_state(_STATE + key, *values.shape[1:], dtype=values.dtype)
            shapes = {key: values.shape for key, values in self._state_of(runs).items()}
            if shapes != {key: values.shape for key, values in state.items()}:
                cause = "gives a state whose shape follows k, so give each learner one value of k."
                raise own.LearnerError(type(self), "start", cause)
            self._put(runs, state)
        self._may_be_infinite = {
            k for k, v in self._state_of(slice(None)).items() if v.isinf().any()
        }

    def _runs_by_k(self) -> dict[int, Any]:
        """k sets the shapes that the functions see."""
        reads = self.k.unique().tolist()
        return {k: (self.k == k).nonzero()[:, 0] if len(reads) > 1 else slice(None) for k in reads}

    def _groups(self, members: tuple[str, ...] = ("choose", "update")) -> list[tuple[Any, Recipe]]:
        """Return the runs of each k, with these functions ready for them."""
        if members not in self._prepared:
            groups = []
            for k, runs in self._runs_by_k().items():
                key = members, k, len(self.seed[runs]), self.device, self.backend
                if key not in self._recipes:
                    about = type(self), self.n_features, k, self.device, self.backend
                    n = self._n_classes
                    recipe = ClassRecipe(n, self._keys, *about) if n else Recipe(*about)
                    with interruptible():
                        recipe.prepare(members, self._parameters_of(runs), self._state_of(runs))
                    self._recipes[key] = recipe
                groups.append((runs, self._recipes[key]))
            self._prepared[members] = groups
        return self._prepared[members]

    def _parameters_of(self, runs: Any) -> dict[str, Tensor]:
        return {name: getattr(self, name)[runs] for name in self.defaults}

    def _state_of(self, runs: Any) -> dict[str, Tensor]:
        return {key: getattr(self, _STATE + key)[runs] for key in self._keys}

    def _put(self, runs: Any, state: dict[str, Tensor]) -> None:
        # An update may have returned one key's old tensor for another key.
        for key, values in {key: values.clone() for key, values in state.items()}.items():
            getattr(self, _STATE + key)[runs] = values

    def _walk(self, runs: Any, recipe: Recipe, block: Block, fault: Tensor, n_traced: int) -> Walk:
        seed = self.seed[runs]
        return Walk(
            recipe,
            block._replace(stream=block.stream[runs], target=block.target[runs]),
            seed,
            self._parameters_of(runs),
            self._state_of(runs),
            self._may_be_infinite,
            self.examples_seen[runs],
            self._affordable(runs),
            self.diverged[runs],
            fault[runs],
            seed.new_full((len(seed), n_traced, recipe.k), -1),
        )

    def _affordable(self, runs: Any) -> Tensor:
        return ((self.max_attributes - self.attributes_read) // self.k)[runs].clamp_min(0)

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> AttributeTrace | None:
        groups, n_traced = self._groups(), block.n_steps if trace else 0
        walks = [self._walk(*group, block, fault, n_traced) for group in groups]
        with torch.no_grad(), interruptible():  # nothing of the learner changes yet
            for walk in walks if block.y.numel() else ():
                walk.advance()
        columns = self.k.new_full((self.n_runs, n_traced, groups[-1][1].k), -1)
        for (runs, recipe), walk in zip(groups, walks, strict=True):
            self._put(runs, walk.state)
            self.attributes_read[runs] += (self._affordable(runs) - walk.affordable) * recipe.k
            self.examples_seen[runs], self.diverged[runs] = walk.examples_seen, walk.diverged
            fault[runs], columns[runs, :, : recipe.k] = walk.fault, walk.traced
        margin = block.y.new_full(columns.shape[:2], torch.nan)
        return AttributeTrace(margin, columns) if trace else None

    def _step_cost(self, block: Block) -> tuple[float, int]:
        """A step is some dozens of calls for each k, which no thread or card can share."""
        calls = len(self._groups()) * (1e-4 if self.device.type == "cpu" else 5e-4)
        return calls + super()._step_cost(block)[0], self._least_piece

    def _step_seconds(self, block: Block) -> float:
        return 2e-8 + self._footprint(0).run_bytes / 2e9

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        no_fault = self.seed.new_full((1, 2), -1)

        def wanted() -> Sequence[int]:
            return self._walk(*self._groups()[0], block, no_fault, 0).wanted()

        return wanted, functools.partial(self._advance_row, block)

    def _linear(self) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_compiling():  # which cannot follow the batching of the user's code
            return torch.compiler.disable(self._own_linear)()
        return self._own_linear()

    def _own_linear(self) -> tuple[Tensor, Tensor]:
        heads = [self._n_classes] * bool(self._n_classes)
        weight = self.seed.new_empty(self.n_runs, *heads, self.n_features, dtype=torch.float64)
        bias = torch.empty_like(weight[..., 0])
        for runs, recipe in self._groups(("linear",)):
            given = self._parameters_of(runs) | self._state_of(runs)
            with own.blamed(type(self), "linear"):
                found = recipe.linear(given | {"step": self.examples_seen[runs].double()})
            weight[runs], bias[runs] = found
        return weight, bias
