// The choice of an earlier scan, and the offer of one that has a signed read.
import { setExamValue } from '../read/edits.js';
import { showSideBySide } from '../viewer/side-by-side.js';
import { renderButton, tags } from './dom.js';
import { renderSelect } from './form.js';

const { div, p, span } = tags;

const choosePrior = (read, image) => setExamValue(read, 'shared', 'prior_scan', image || undefined);

export function renderPriorChoice(read) {
  const priors = read.priors ?? [];
  const value = read.draft.shared.prior_scan ?? '';
  const entries = priors.map(({ image, label, signed_read: signedRead }) => [
    image,
    signedRead ? `Signed: ${label}` : label,
  ]);
  if (value && !read.prior) {
    const { study_date: date, description } = read.reply?.prior ?? {}; // as one from 3D Slicer
    entries.push([value, [date, description].filter(Boolean).join(' · ') || 'Another scan']);
  }
  const properties = {
    name: 'prior_scan',
    ariaLabel: 'Prior scan',
    value,
    disabled: !entries.length || read.isReadOnly,
    oninput: ({ target }) => choosePrior(read, target.value),
  };
  const emptyLabel = entries.length ? 'No prior' : read.priors && 'No earlier scan found';
  return [
    div(
      { className: 'srrl-line' },
      span({}, 'Prior'),
      renderSelect(properties, [['', emptyLabel], ...entries]),
      read.prior && renderButton('Side by side', () => showSideBySide(read)),
      !value && renderScreenChoice(read),
    ),
    !value && !read.isReadOnly && renderSignedPriorOffer(read, priors),
  ];
}

/** Without a prior, the category depends on the screening round. */
function renderScreenChoice(read) {
  const { screen } = read.draft.shared;
  return Object.entries({ baseline: 'Baseline', 'follow-up': 'Follow-up' }).map(([value, text]) =>
    renderButton(
      text,
      () => setExamValue(read, 'shared', 'screen', value === screen ? undefined : value),
      {
        ariaPressed: String(value === screen),
        disabled: read.isReadOnly,
      },
    ),
  );
}

function renderSignedPriorOffer(read, priors) {
  const prior = priors.find((each) => each.signed_read);
  if (!prior) return null;
  const { lung_rads: category, nodule_count: count } = prior.signed_read;
  const summary = [category && `Lung-RADS ${category}`, `${count} nodule${count === 1 ? '' : 's'}`];
  return div(
    { className: 'srrl-offer' },
    p({}, `${prior.study_date}, signed: ${summary.filter(Boolean).join(', ')}`),
    renderButton('Use as prior', () => choosePrior(read, prior.image), {
      className: 'srrl-primary',
    }),
  );
}
