// Number formatting for user-facing text.

export const formatInteger = (value) => Math.round(value).toLocaleString("en");

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatInteger(count)} ${Math.round(count) === 1 ? singular : plural}`;
}

// `percent` is in [0, 100]. An estimated probability is never shown as exactly 0% or 100%.
export function formatPercent(percent) {
  if (percent < 0.5) return "under 1%";
  return percent >= 99.5 ? "over 99%" : `${Math.round(percent)}%`;
}
