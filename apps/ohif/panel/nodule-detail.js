// The selected row: its location, tools and fields, and then all that the server says of it.
import { groupNoduleFields } from '../fields.js';
import { toggleCalipers } from '../keys.js';
import { findDisagreement, formatRowName } from '../labels.js';
import { setNoduleValue, setNoduleValues } from '../read/edits.js';
import { session } from '../session.js';
import { toggleMode } from '../viewer/nodule-tool.js';
import { toggleSoftTissueWindow } from '../viewer/soft-tissue-window.js';
import { renderButton, renderParagraph, tags } from './dom.js';
import { bindRow, renderControl, renderForm } from './form.js';
import { renderDecisions, renderOpenItems } from './open-items.js';
import { openSection, viewState } from './view-state.js';

const { b, dd, details, div, dl, dt, fieldset, h3, input, label, li, span, summary, ul } = tags;

const SECTION_TITLES = { findings: 'Special findings', prior: 'Correct the prior' };
const MODE_HINTS = {
  calipers: 'Drag an end, or draw the long axis and then the short one.',
  match: 'Click this nodule on the prior scan.',
};

export function renderNoduleDetail(read, row) {
  const properties = { key: row.id, className: 'srrl-detail ohif-scrollbar' };
  const renderEditable = (...children) => fieldset({ disabled: read.isReadOnly }, children);
  if (row.missing) {
    return div(
      properties,
      h3({}, row.missing.text),
      renderParagraph('srrl-alert', row.openItems[0]?.message),
      renderEditable(renderDecisions(read, row)),
    );
  }
  const { result } = row;
  const binding = bindRow(read, row);
  const { measurements, ...otherSections } = groupNoduleFields(session.info.terms);
  return div(
    { ...properties, ariaBusy: String(row.isPending) },
    h3({}, formatRowName(row), span({}, result?.display.location)),
    renderEditable(
      renderOpenItems(read, row),
      renderLobeChoice(read, row, binding),
      renderTools(read, row),
      renderForm(binding, measurements),
    ),
    result && renderFacts(read, row),
    read.draft.shared.prior_scan && renderEditable(renderMatchButtons(read, row)),
    Object.entries(otherSections).map(([section, names]) =>
      renderSection(section, names, row, renderEditable(renderForm(binding, names))),
    ),
    result && renderNotes(result),
  );
}

/** Pressing the chosen lobe again clears it. */
function renderLobeChoice(read, row, binding) {
  const chosen = row.values.lobe ?? row.result?.lobe;
  const chooseLobe = (lobe) =>
    setNoduleValue(read, row.id, 'lobe', lobe === row.values.lobe ? undefined : lobe);
  return div(
    { className: 'srrl-line srrl-lobes' },
    renderControl(binding, 'side'),
    row.result?.lobes.map((lobe) =>
      renderButton(lobe, () => chooseLobe(lobe), { ariaPressed: String(lobe === chosen) }),
    ),
  );
}

function renderTools(read, { id, values }) {
  const { mode } = session;
  const renderToggle = (text, title, ownMode, run = () => toggleMode(ownMode)) =>
    renderButton(text, run, { title, ariaPressed: String(mode === ownMode) });
  const renderReset = (text, ...names) =>
    names.some((name) => values[name]) &&
    renderButton(text, () =>
      setNoduleValues(read, id, Object.fromEntries(names.map((name) => [name, undefined]))),
    );
  return [
    div(
      { className: 'srrl-buttons', key: 'tools' },
      renderToggle(
        'Calipers',
        'Enlarge the nodule and draw its axes (S)',
        'calipers',
        toggleCalipers,
      ),
      renderToggle('Brush', 'Add to the outline (D)', 'add'),
      renderToggle('Eraser', 'Erase from the outline (X)', 'erase'),
      renderReset('Reset calipers', 'long_axis_ends_lps', 'short_axis_ends_lps'),
      renderReset('Reset outline', 'corrected_outline'),
    ),
    ['add', 'erase'].includes(mode) && renderBrushSize(),
    mode === 'calipers' && renderParagraph('srrl-quiet', MODE_HINTS.calipers),
  ];
}

function renderBrushSize() {
  function setBrushSize({ target }) {
    session.brushDiameterMm = target.valueAsNumber;
    session.notifyChange();
  }
  const value = String(session.brushDiameterMm);
  return label(
    { className: 'srrl-line' },
    span({}, `Brush size, ${value} mm`),
    input({ type: 'range', min: 2, max: 30, value, oninput: setBrushSize }),
  );
}

function renderFacts(read, { result, pointLps, openItems }) {
  const { display } = result;
  const [changeKind, ...changeLines] = display.change;
  const isLungRads = read.reply.guideline === 'lung-rads';
  const facts = Object.entries({
    Density: display.density && [
      display.density,
      renderButton('Soft-tissue window', toggleSoftTissueWindow, {
        className: 'srrl-link',
        title: 'W',
      }),
    ],
    Change: changeKind && [b({}, changeKind), changeLines.map((line) => renderParagraph('', line))],
    'Lung-RADS': isLungRads &&
      display.lung_rads_rule && [b({}, display.lung_rads), ' ', display.lung_rads_rule],
    'Cancer risk': display.cancer_risk,
    Brock: display.brock,
    Volume: display.volume,
    Suspicion: display.suspicion,
    Drivers: display.drivers,
    'Not in score': display.unused,
    'LPS, mm': pointLps.join(', '),
  });
  return [
    dl(
      {},
      facts.map(([name, value]) => value && [dt({ key: name }, name), dd({ key: name }, value)]),
    ),
    !openItems.length && renderParagraph('srrl-alert', display.reason),
    isLungRads && renderParagraph('srrl-alert', findDisagreement(result)?.display),
  ];
}

function renderMatchButtons(read, { id, values }) {
  const isNotCovered = Boolean(values.prior_not_covered);
  const resetMatch = () =>
    setNoduleValues(read, id, { prior_point_lps: undefined, prior_point_confirmed: undefined });
  return [
    div(
      { className: 'srrl-buttons' },
      renderButton('Correct the match', () => toggleMode('match'), {
        ariaPressed: String(session.mode === 'match'),
      }),
      renderButton(
        'Prior does not cover it',
        () => setNoduleValue(read, id, 'prior_not_covered', !isNotCovered || undefined),
        { ariaPressed: String(isNotCovered) },
      ),
      values.prior_point_lps && renderButton('Reset match', resetMatch),
    ),
    session.isAwaitingPriorPoint && renderParagraph('srrl-alert', MODE_HINTS.match),
  ];
}

function renderSection(section, names, row, content) {
  const givenCount = names.filter((name) => row.values[name] != null).length;
  const properties = {
    key: section,
    open: viewState.openSections.has(section),
    id: `srrl-section-${section}`,
    // The event also fires when a section is created open, which must not scroll the panel.
    ontoggle: ({ target }) =>
      target.open !== viewState.openSections.has(section) && openSection(section, target.open),
  };
  const title = [SECTION_TITLES[section], givenCount && span({ className: 'srrl-flag' }, ' given')];
  return details(properties, summary({}, title), content);
}

const renderNotes = (result) =>
  ul(
    { className: 'srrl-notes' },
    result.notes.map((note) => note !== findDisagreement(result) && li({}, note.display)),
  );
