// Assigns each input field to a form, from its specification in `/info/`. Order is preserved.

const FIELDS_WITH_OWN_CONTROL = ['prior_point_lps', 'side', 'lobe'];

export const isMultipleChoice = (term) => term.json_type === 'array' && term.choices.length > 0;

/** A scan-level choice, such as the screening round, does not depend on the selected prior. */
const describesPriorScan = (term) =>
  term.is_follow_up && !(term.scope === 'scan' && term.choices.length > 0);

const isShared = (term) =>
  ['patient', 'scan'].includes(term.scope) && term.is_shareable && !describesPriorScan(term);

/** Return the names of the fields that apply to every nodule of a series. */
export const listSharedFields = (terms) =>
  Object.keys(terms).filter((name) => isShared(terms[name]));

/** Return the names of the fields that apply to one nodule, by section. */
export function groupNoduleFields(terms) {
  const names = Object.keys(terms).filter(
    (name) => !isShared(terms[name]) && !FIELDS_WITH_OWN_CONTROL.includes(name),
  );
  return Object.groupBy(names, (name) => getSectionName(terms[name]));
}

function getSectionName(term) {
  if (describesPriorScan(term)) return 'prior';
  return isMultipleChoice(term) ? 'findings' : 'measurements';
}
