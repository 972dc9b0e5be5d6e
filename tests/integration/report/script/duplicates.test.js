import assert from "node:assert/strict";
import test from "node:test";
import { importAsset, createRng, createTable } from "./fixtures.js";

const { Decisions, DROP, NONE } = await importAsset("decisions");
const { DuplicateGroups } = await importAsset("duplicates");

// Rows 0 to 2 form a group, as do rows 3 and 4; row 5 has no duplicate.
function createGroups(choices = [], columns = {}) {
  const duplicates = { groups: [0, 0, 0, 1, 1, NONE], ranks: [2, 1, 0, 0, 1, 0] };
  const table = { ...createTable({ ids: [..."abcdef"], sourceLabels: [0, 0, 0, 0, 1, 2], ...columns }), itemName: "image", duplicates };
  const decisions = new Decisions(table);
  decisions.commitChange("", { choices });
  return new DuplicateGroups(table, decisions);
}

test("members are ordered by rank, and each group has one best", () => {
  const groups = createGroups();
  assert.deepEqual([groups.getMembers(0), groups.getMembers(5)], [[2, 1, 0], []]);
  assert.deepEqual([0, 1, 2, 3, 4, 5].filter((row) => groups.isBest(row)), [2, 3]);
});

test("duplicates with another label come first, and those dropped by an earlier run last", () => {
  assert.deepEqual(createGroups([], { sourceLabels: [1, 0, 0, 0, 1, 2] }).getDuplicates(2), [0, 1]);
  assert.deepEqual(createGroups([], { appliedChoices: [NONE, NONE, DROP, NONE, NONE, NONE] }).getDuplicates(0), [1, 2]);
});

test("the advice follows the current decisions", () => {
  const getTag = (row, choices) => createGroups(choices).getReason(row, new Set())?.[0];
  assert.equal(getTag(3, []), "conflicting duplicate");
  assert.equal(getTag(3, [[4, 0]]), "near-duplicate");
  assert.equal(getTag(3, [[4, DROP]]), "resolved");
  assert.equal(getTag(0, [[1, 2]]), "conflicting duplicate");
  assert.equal(getTag(0, [[1, DROP]]), "near-duplicate");
  assert.equal(getTag(5, []), undefined);
  assert.match(createGroups().getReason(3, new Set([3, 4]))[1], /Drop the entire group/);
});

test("withholding the last members from any change leaves every group that had a member with one", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const nextInteger = createRng(seed);
    const drawChoices = () => [0, 1, 2, 3, 4, 5].filter(() => nextInteger(3)).map((row) => [row, [DROP, DROP, 0, NONE][nextInteger(4)]]);
    const [groups, choices] = [createGroups(drawChoices()), drawChoices()];
    const findPopulatedGroups = () => [0, 3].filter((row) => !groups.getMembers(row).every(groups.isDropped));
    const [populated, lastMembers] = [findPopulatedGroups(), groups.findLastMembers(choices)];
    groups.decisions.commitChange("", { choices: choices.filter(([row]) => !lastMembers.includes(row)) });
    assert.ok(new Set(findPopulatedGroups()).isSupersetOf(new Set(populated)));
    assert.ok(lastMembers.every((row) => groups.isLastMember(row)));
  }
});
