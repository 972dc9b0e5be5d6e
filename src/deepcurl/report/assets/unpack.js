// Decodes the payload that packing.py and payload.py encode.

async function inflateBase64(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

async function unpackStrings(base64) {
  return JSON.parse(new TextDecoder().decode(await inflateBase64(base64)));
}

// The integers are stored as four byte planes, least significant first.
async function unpackIntegers(base64) {
  const bytes = new Uint8Array(await inflateBase64(base64));
  const count = bytes.length / 4;
  const integers = new Int32Array(count);
  for (let i = 0; i < count; i++) {
    integers[i] = bytes[i] | (bytes[count + i] << 8) | (bytes[2 * count + i] << 16) | (bytes[3 * count + i] << 24);
  }
  return integers;
}

// `codes` are 1-based indexes into the ascending levels, and 0 for a missing value.
async function unpackScore({ name, high, meaning, rounded, ...packed }) {
  const levels = new Float32Array((await unpackIntegers(packed.levels)).buffer);
  const codes = await unpackIntegers(packed.codes);
  const getValue = (row) => (codes[row] ? levels[codes[row] - 1] : null);
  return { title: rounded ? `${name} (rounded)` : name, high, meaning, codes, getValue };
}

// Returns the other properties, together with the unpacked columns of `strings` and `integers`.
async function unpackColumns({ strings = {}, integers, ...properties }) {
  for (const [name, base64] of Object.entries(strings)) properties[name] = await unpackStrings(base64);
  for (const [name, base64] of Object.entries(integers)) properties[name] = await unpackIntegers(base64);
  return properties;
}

const unpackIssueType = async ({ rows, ...names }) => ({ ...names, rows: await unpackIntegers(rows) });

// The prediction page has no duplicate groups and no scores.
export async function unpackTable(payload) {
  return {
    ...(await unpackColumns(payload)),
    images: await unpackColumns(payload.images),
    duplicates: payload.duplicates && (await unpackColumns(payload.duplicates)),
    issueTypes: await Promise.all(payload.issueTypes.map(unpackIssueType)),
    errorProbability: payload.errorProbability && (await unpackScore(payload.errorProbability)),
    scores: await Promise.all((payload.scores ?? []).map(unpackScore)),
  };
}
