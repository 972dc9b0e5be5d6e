import assert from "node:assert/strict";
import test from "node:test";
import { importAsset, createRng, createScore, createTable } from "./fixtures.js";

const { Decisions, DROP, NONE } = await importAsset("decisions");

test("a choice is keep, relabel or drop relative to the source label", () => {
  const decisions = new Decisions(createTable({ sourceLabels: [0, 1, 2, 0], labels: [1, 1, 2, 0], appliedChoices: [1, NONE, NONE, NONE] }));
  assert.equal(decisions.getAction(0), "relabel");
  decisions.commitChange("", { choices: [[0, 0], [1, 2], [2, DROP]] });
  assert.deepEqual([0, 1, 2, 3].map((row) => decisions.getAction(row)), ["keep", "relabel", "drop", null]);
});

test("the remaining errors are the estimate minus the error probabilities of the decided rows", () => {
  const decisions = new Decisions({ ...createTable(), wrongLabels: 1.75, errorProbability: createScore([1, 0.5, 0.25, null]) });
  decisions.commitChange("", { choices: [[0, DROP], [2, 2], [3, 0]] });
  assert.equal(decisions.estimateRemainingErrors(), 0.5);
});

test("an empty change adds no undo step", () => {
  const decisions = new Decisions(createTable());
  decisions.commitChange("", { choices: [[0, NONE]], selections: [[1, false]] });
  assert.equal(decisions.canUndo, false);
  assert.deepEqual(decisions.undoChange(), []);
});

test("undo restores every earlier state in reverse order", () => {
  for (let seed = 1; seed <= 50; seed++) {
    const [nextInteger, decisions] = [createRng(seed), new Decisions(createTable())];
    const serializeState = () => JSON.stringify([[...decisions.choices], [...decisions.selectedRows].sort()]);
    const sampleRows = () => [0, 1, 2, 3].filter(() => nextInteger(2));
    const states = [serializeState()];
    for (let step = 0; step < 12; step++) {
      decisions.commitChange("", { choices: sampleRows().map((row) => [row, nextInteger(5) - 2]), selections: sampleRows().map((row) => [row, nextInteger(3) > 0]) });
      if (serializeState() !== states.at(-1)) states.push(serializeState());
    }
    for (const earlier of states.reverse()) {
      assert.equal(serializeState(), earlier);
      decisions.undoChange();
    }
  }
});
