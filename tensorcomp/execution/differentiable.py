"""Running a program in torch or JAX, on the arrays' own device, so that gradients flow back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tensorcomp.errors import OutOfRangeError, TensorcompError
from tensorcomp.kernels import libraries
from tensorcomp.kernels.arrays import ROW
from tensorcomp.kernels.contraction import coalesced
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.numbers import Logarithms, Numbers, Plain
from tensorcomp.kernels.patterns import ENTRY, Block, Sizes, axes_of, block_of
from tensorcomp.kernels.tensor import Dense, Indices, Tensor, is_foreign
from tensorcomp.kernels.weights import Bounded
from tensorcomp.planning.network import cells
from tensorcomp.planning.rows import bytes_per_row, row_schedule
from tensorcomp.planning.schedule import Limits, Schedule
from tensorcomp.semifields import AND, MIN_PRODUCT, PLUS, Array, Semifield, namespace

_MANY_STATES = 8  # Enough to fill the vector units without the rows.


@dataclass
class Setting:
    """The library, device and type of a query's arrays, and what is in doubt about their values."""

    like: Array
    dtype: Any
    """That of the results."""
    semifield: Semifield
    conditions: list[Array] = field(default_factory=list)
    """What the results depend on, and could not be seen."""

    @staticmethod
    def of(arrays: Sequence[Array], semifield: Semifield, integers: bool = False) -> Setting:
        """That of the foreign arrays among these. With `integers`, those may stay integers."""
        if semifield.definition is not None:
            raise TensorcompError(f"{semifield} is compiled, so it needs NumPy arrays.")
        foreign = [x for x in arrays if not isinstance(x, np.ndarray | np.generic)]
        if len({libraries.is_torch(x) for x in foreign}) > 1:
            raise TensorcompError("Some of these arrays are torch's and some JAX's. Use one kind.")
        like = max(foreign, key=lambda x: x.ndim > 0, default=np.empty(0))
        xp, kinds = namespace(like), {x.dtype for x in foreign}
        if any(xp.isdtype(kind, "complex floating") for kind in kinds):
            raise TensorcompError(f"{semifield} has only {semifield.members}, not complex ones.")
        if semifield.multiply is AND:
            dtype = xp.bool if semifield.dtype == bool else xp.uint8
        elif floats := [kind for kind in kinds if xp.isdtype(kind, "real floating")]:
            dtype = xp.result_type(*floats)
        elif integers and semifield.zero == 0 and all("float" not in str(x.dtype) for x in arrays):
            dtype = xp.result_type(*kinds, xp.int32)
        else:
            dtype = xp.asarray(0.0).dtype
        return Setting(like, dtype, semifield)

    @cached_property
    def xp(self) -> Any:
        return namespace(self.like)

    @cached_property
    def precision(self) -> Any:
        """The type to compute in. Half precision has too little range."""
        half = self.xp.isdtype(self.dtype, "real floating") and self.xp.finfo(self.dtype).bits < 32
        return self.xp.float32 if half else self.dtype

    def array(self, values: Array) -> Array:
        """Some values, in this library and precision."""
        if not isinstance(values, np.ndarray) or values.dtype != np.float64:
            return libraries.beside(self.like, values, self.precision)
        try:
            with np.errstate(over="raise", under="raise"):
                narrowed = (
                    values.astype(np.float32) if self.precision == self.xp.float32 else values
                )
        except FloatingPointError:
            raise OutOfRangeError(
                "A NumPy array here holds numbers beyond the range of float32, which the other "
                "arrays are in. Give those in float64."
            ) from None
        return libraries.beside(self.like, narrowed, self.precision)

    def require(self, condition: Array, error: Callable[[], Exception]) -> None:
        """Raise unless a condition holds everywhere. If it can't be seen, results will be NaN."""
        if (seen := libraries.visible(condition)) is None:
            self.conditions.append(condition.all())
        elif not seen.all():
            raise error()

    def admit(self, values: Array, owner: object) -> None:
        """Require values to lie in the semifield's set."""
        if self.semifield.multiply is AND:  # Which has no NaN to give.
            self.semifield.check(libraries.on_host(values), str(owner))
        elif (seen := libraries.visible(values)) is not None:
            self.semifield.check(seen, str(owner))
        else:
            self.conditions.append(self.semifield.contains(values).all())

    def result(self, values: Array) -> Array:
        """What to hand back. It is NaN, and so is its gradient, unless every condition holds."""
        values = libraries.beside(self.like, values, self.dtype)
        if not self.conditions or not self.xp.isdtype(self.dtype, "real floating"):
            return values
        if len(self.conditions) > 1:
            self.conditions = [self.xp.stack(self.conditions).all()]
        return values * self.xp.astype(self.xp.where(self.conditions[0], 1.0, math.nan), self.dtype)


@dataclass(frozen=True)
class Arithmetic:
    """Contractions in one representation of numbers."""

    setting: Setting
    lift: Callable[[Indices, Array], Numbers]
    sizes: Sizes
    limits: Limits = field(default_factory=Limits)

    def numbers(self, indices: Indices, values: Array) -> Numbers:
        return self.lift(indices, self.setting.array(values))

    def block(self, tensor: Tensor) -> Block:
        tensor = tensor if is_foreign(tensor) else coalesced(tensor, self.setting.semifield)
        return block_of(tensor, self.numbers(axes_of(tensor), tensor.values))

    def contract(
        self,
        blocks: Sequence[Block],
        output: Indices,
        weights: Sequence[Dense] = (),
        sets: Sequence[Indices] | None = None,
    ) -> list[Block]:
        """The product of some blocks and weights, summed onto `output` or else onto each of `sets`.

        Rows ride along as one more index, which is never summed. Axes come in any order.
        """
        scopes = [x.indices for x in blocks] + [x.indices for x in weights]
        planned = self._schedule(blocks, scopes, output, sets)
        if sets is None and (result := self._fused(planned, blocks, weights)):
            return [result]
        self._require_room(planned, scopes)
        program, sizes = planned.program, self.sizes
        values: list[Any] = [*blocks, *map(self._weight, weights), None]
        unit, last_uses = program.unit, program.last_uses()
        for number, (left, right, _) in enumerate(program.steps):
            keep = (*program.scopes[len(values)], ROW)
            if left == right == unit:
                values.append(None)
            elif values[left] is None or values[right] is None:
                values.append((values[left] or values[right]).summed(keep, sizes))
            else:
                values.append(values[left].times(values[right], keep, sizes))
            for operand in (left, right):
                if last_uses[operand] == number:
                    values[operand] = None
        return [values[value] for value in program.outputs]

    def _weight(self, weight: Dense) -> Block:
        values = weight.values
        if values.ndim == 2 and len(values) < _MANY_STATES:
            values = values.reshape(-1).reshape(values.shape)  # Each state's rows side by side.
        return Block(self.numbers(weight.indices, values))

    def _fused(
        self, planned: Schedule, blocks: Sequence[Block], weights: Sequence[Dense]
    ) -> Block | None:
        if not (self.sizes.get(ROW) and libraries.is_torch(self.setting.like)):
            return None
        inputs = []
        for numbers, coords in blocks:
            if coords or not isinstance(numbers, Bounded) or type(numbers.exponent) is not int:
                return None
            inputs.append(numbers.tensor)
        inputs += [weight.holding(self.setting.array(weight.values)) for weight in weights]
        if not any(ROW in tensor.indices for tensor in inputs):
            return None
        from tensorcomp.execution import fused  # It imports torch.

        result = fused.run(planned, inputs, self.sizes[ROW])
        return None if result is None else Block(Bounded.of(*result))

    def _schedule(
        self,
        blocks: Sequence[Block],
        scopes: Sequence[Indices],
        output: Indices,
        sets: Sequence[Indices] | None,
    ) -> Schedule:
        sizes, densities = self.sizes, [1.0] * len(scopes)
        for number, (numbers, coords) in enumerate(blocks):
            if coords:
                densities[number] = max(numbers.sizes[ENTRY], 1) / cells([sizes[i] for i in coords])
        return row_schedule(scopes, sizes, densities, output, self.limits, sets)

    def _require_room(self, planned: Schedule, scopes: Sequence[Indices]) -> None:
        if (rows := self.sizes.get(ROW)) and libraries.visible(self.setting.like) is not None:
            needed = rows * bytes_per_row(planned, scopes)
            require_memory(needed, f"A batch of {rows:,} rows", self.limits.memory_limit)


def einsum(
    tensors: Sequence[Tensor], output: Indices, semifield: Semifield, limits: Limits
) -> Array:
    """One contraction, in the operands' own type and with no rescaling."""
    setting = Setting.of([tensor.values for tensor in tensors], semifield, integers=True)
    for number, tensor in enumerate(tensors):
        if is_foreign(tensor):
            setting.admit(tensor.values, f"Operand {number}")
    # The zero of min-product is infinite, and would turn the gradient of a product to NaN.
    kind: Any = Logarithms.of if semifield is MIN_PRODUCT else Plain
    sizes = {i: size for tensor in tensors for i, size in zip(tensor.indices, tensor.shape)}
    # torch and JAX take no maximum of nothing.
    if 0 in sizes.values() and semifield.add is not PLUS:
        return setting.result(np.full([sizes[index] for index in output], semifield.zero))
    arithmetic = Arithmetic(setting, lambda i, x: kind(i, x, semifield), sizes, limits)
    (result,) = arithmetic.contract(list(map(arithmetic.block, tensors)), output)
    return setting.result(result.dense(sizes).ordered(output).value())
