// The text and colour of a row, on the image and in the panel. A tier also has a word and a shape.

const TIER_STYLES = {
  low: { colour: '#56c2ff', sign: '▼' },
  medium: { colour: '#ffd23f', sign: '◆' },
  high: { colour: '#ff6b57', sign: '▲' },
};
export const PRIOR_COLOUR = '#7ee2b8';
const NEUTRAL_COLOUR = '#d9c8ff';
const CANDIDATE_COLOUR = '#ff8af0'; // unlike any tier's, since a candidate is not a finding
const REJECTED_COLOUR = '#a3aab8';

export const getTierColour = (tier) => TIER_STYLES[tier]?.colour ?? NEUTRAL_COLOUR;

export function getRowColour({ result, candidate, decision }) {
  if (!candidate) return getTierColour(result?.tier);
  return decision === 'reject' ? REJECTED_COLOUR : CANDIDATE_COLOUR;
}

export const formatTier = (tier) => tier && `${TIER_STYLES[tier].sign} ${tier}`;

export function formatHeadline({ result, missing }) {
  if (missing) return 'On the prior only';
  if (!result) return 'Not scored yet';
  const { tier, display } = result;
  return tier ? `${display.score} ${formatTier(tier)}` : display.headline;
}

export function formatRowName({ number, candidate, rank }) {
  if (candidate) return `Candidate ${rank}`;
  return number ? `Nodule ${number}` : 'Open mark';
}

/** Return the sentences that must accompany the results of `rows`, each once. */
export const listCaveats = (rows) => [
  ...new Set(rows.flatMap(({ result }) => result?.display.caveat ?? [])),
];

export const findDisagreement = (result) =>
  result?.notes.find(({ code }) => code === 'tier_category_mismatch');
