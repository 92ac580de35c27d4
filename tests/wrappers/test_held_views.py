"""Views that are held across edits, against a model made of Python's own lists and dicts."""

import copy

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from xla_protos import xla

Config = xla.HloModuleConfigProto
pick, picks = st.integers(0, 99), st.lists(st.integers(0, 99), max_size=5)
bound = st.none() | st.integers(-5, 5)


def chosen(pairs, number):
    return pairs[number % len(pairs)]


class Fields(RuleBasedStateMachine):
    """Two fields of one kind. Each view and item stands beside its model; an item's is a list."""

    def __init__(self, name, kind, held):
        super().__init__()
        self.name, self.kind, self.held = name, kind, held
        self.messages, self.models = [Config(), Config()], [kind(), kind()]
        self.views, self.items, self.count = [], [], 0

    def value(self, number):
        """Returns a new value, or a held message, with its model."""
        self.count += 1
        if self.held is None:
            return self.count, self.count
        if self.items and number % 3:
            return chosen(self.items, number)
        return self.held(vals=[self.count]), [self.count]

    def target(self, number):
        if self.views and number % 2:
            return chosen(self.views, number // 2)
        side = number // 2 % 2
        return getattr(self.messages[side], self.name), self.models[side]

    def placed(self, models, old):
        """The rule: what only moves stays itself, and anything else is copied in."""
        if self.kind is dict:
            return {k: m if old.get(k) is m else copy.copy(m) for k, m in models.items()}
        free = {id(model): model for model in old}
        return [free.pop(id(model), None) or copy.copy(model) for model in models]

    @rule(number=pick)
    def hold_a_view(self, number):
        self.views.append(self.target(number))

    @rule(number=pick, place=pick)
    def hold_an_item(self, number, place):
        view, model = self.target(number)
        if model and self.held:
            key = chosen(list(model if self.kind is dict else range(len(model))), place)
            self.items.append((view[key], model[key]))

    @rule(number=pick)
    def edit_an_item(self, number):
        if self.items:
            item, model = chosen(self.items, number)
            item.vals.append(number)
            model.append(number)

    @initialize(numbers=picks)
    def fill_and_hold(self, numbers):
        """Left to chance, few runs would hold the view of a field that is then assigned."""
        self.assign(0, [1, 2, *numbers])
        self.assign(1, numbers)
        self.hold_a_view(0)
        self.hold_an_item(0, 1)

    @rule(side=st.integers(0, 1), numbers=picks)
    def assign(self, side, numbers):
        pairs = {
            "abc"[n % 3] if self.kind is dict else i: self.value(n) for i, n in enumerate(numbers)
        }
        new, models = ({key: pair[n] for key, pair in pairs.items()} for n in (0, 1))
        if self.kind is list:
            new, models = new.values(), models.values()
        setattr(self.messages[side], self.name, new)
        self.models[side] = self.placed(models, self.models[side])

    @rule(side=st.integers(0, 1), number=pick)
    def assign_a_view(self, side, number):
        view, model = self.target(number)
        setattr(self.messages[side], self.name, view)
        if model is not self.models[side]:
            self.models[side] = self.placed(model, self.models[side])

    @rule(side=st.integers(0, 1))
    def clear_the_field(self, side):
        self.messages[side].clear_field(self.name)
        self.models[side] = self.kind()

    @rule(number=pick, place=pick, source=pick)
    def set_an_item(self, number, place, source):
        (view, model), (value, its) = self.target(number), self.value(source)
        if self.kind is dict:
            view["abc"[place % 3]] = value
            model |= self.placed({"abc"[place % 3]: its}, model)
        elif model:
            place %= len(model)
            view[place] = value
            model[place] = self.placed([its], [model[place]])[0]

    @rule(number=pick, start=bound, stop=bound, numbers=picks)
    def splice(self, number, start, stop, numbers):
        view, model = self.target(number)
        if self.kind is list:
            pairs = list(map(self.value, numbers))
            view[start:stop] = [value for value, _ in pairs]
            model[start:stop] = self.placed([its for _, its in pairs], model[start:stop])

    @rule(number=pick)
    def reverse_or_pop(self, number):
        view, model = self.target(number)
        if self.kind is list:
            view.reverse()
            model.reverse()
        elif model:
            del model[view.popitem()[0]]

    @invariant()
    def everything_is_as_its_model(self):
        def plain(item):
            return item.vals[:] if self.held else item

        now = [getattr(Config.decode(m.encode_to_vec()), self.name) for m in self.messages]
        for view, model in [*zip(now, self.models, strict=True), *self.views]:
            if self.kind is dict:
                assert {key: plain(item) for key, item in view.items()} == model
            else:
                assert list(map(plain, view)) == model
        assert all(plain(item) == model for item, model in self.items)


@pytest.mark.parametrize(
    ("name", "kind", "held"),
    [
        ("auto_spmd_partitioning_mesh_ids", list, None),
        ("analysis_allowance_map", dict, None),
        ("dot_config", dict, Config.Int64List),
        ("lists", list, Config.Int64List),
    ],
)
def test_a_held_view_stays_live_or_is_detached_as_documented(name, kind, held, monkeypatch):
    if name == "lists":
        monkeypatch.setitem(globals(), "Config", Config.Int64ListList)
    few = settings(max_examples=settings.default.max_examples // 3, stateful_step_count=25)
    run_state_machine_as_test(lambda: Fields(name, kind, held), settings=few)


@pytest.mark.parametrize("ids", [[], [1]])
def test_clone_from_detaches_earlier_views(ids):
    instruction = xla.HloInstructionProto(operand_ids=ids)
    earlier = instruction.operand_ids
    instruction.clone_from(xla.HloInstructionProto(operand_ids=[3]))
    earlier.append(4)
    instruction.clone_from(instruction)
    assert (earlier, instruction.operand_ids) == ([*ids, 4], [3])
