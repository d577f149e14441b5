// What applies to the whole exam: risk factors, the guideline, findings and an override.
import { listSharedFields } from '../fields.js';
import { session } from '../session.js';
import { renderRequiredInput, showDialog } from './dialog.js';
import { renderButton, renderParagraph, tags } from './dom.js';
import { bindControl, bindSection, renderChecklist, renderForm, renderSelect } from './form.js';
import { goToOpenItem } from './open-items.js';

const { div, fieldset, h3, label, li, p, span, textarea, ul } = tags;

const GUIDELINES = {
  'lung-rads': 'Lung-RADS (screening)',
  fleischner: 'Fleischner 2017 (incidental)',
};
const FLEISCHNER_RISKS = { low: 'Low risk', high: 'High risk' };

const renderList = (key, lines = []) =>
  ul(
    { key, className: 'srrl-notes' },
    lines.map((line) => li({}, line)),
  );

export function renderExamTab(read) {
  const options = bindSection(read, 'options');
  const { guideline = 'lung-rads', fleischner_risk: risk } = options.values;
  const isFleischner = guideline === 'fleischner';
  const display = read.reply?.exam_display;
  const candidateItem = read.reply?.exam.open_items.find(({ kind }) => kind === 'candidate');
  const openItems = (read.reply?.exam.open_items ?? []).filter(
    (item) => item.kind !== 'candidate' || item === candidateItem, // they all have one message
  );
  const chooseRisk = (value) =>
    options.setValue('fleischner_risk', value === risk ? undefined : value);
  return div(
    { key: 'exam', className: 'srrl-page ohif-scrollbar' },
    openItems.map((item) =>
      div(
        { className: 'srrl-alert srrl-line' },
        p({}, item.message),
        item.kind !== 'age' && renderButton('Show', () => goToOpenItem(read, item)),
      ),
    ),
    fieldset(
      { disabled: read.isReadOnly },
      renderForm(bindSection(read, 'shared'), listSharedFields(session.info.terms)),
      h3({}, 'Guideline'),
      renderChoices('guideline', GUIDELINES, guideline, (value) =>
        options.setValue('guideline', value),
      ),
      isFleischner && renderChoices('risk', FLEISCHNER_RISKS, risk, chooseRisk),
      renderList('exclusions', display?.exclusions),
      renderList('reasons', display?.reasons),
      !isFleischner && renderOverride(options),
      h3({}, 'Findings of the exam'),
      renderChecklist(options, 'exam_findings', session.info.exam_choices.exam_findings),
      label(
        {},
        span({}, 'Comment, for the report'),
        textarea({ rows: 3, ...bindControl(options, 'comment', true) }),
      ),
    ),
  );
}

const renderChoices = (key, labels, chosen, choose) =>
  div(
    { key, className: 'srrl-buttons' },
    Object.entries(labels).map(([value, text]) =>
      renderButton(text, () => choose(value), { ariaPressed: String(value === chosen) }),
    ),
  );

function renderOverride({ values: { override }, setValue }) {
  async function editOverride() {
    const categories = Object.entries(session.info.exam_choices.lung_rads);
    const select = { name: 'lung_rads', required: true, value: override?.lung_rads ?? '' };
    const values = await showDialog(
      'Override the category',
      'Override',
      label({}, 'Lung-RADS', renderSelect(select, [['', ''], ...categories.toSorted()])),
      renderRequiredInput('Reason, for the report', {
        name: 'reason',
        value: override?.reason ?? '',
      }),
    );
    if (values) setValue('override', values);
  }
  return [
    renderParagraph('', override && `Overridden to ${override.lung_rads}: ${override.reason}`),
    div(
      { key: 'override', className: 'srrl-buttons' },
      renderButton('Override the category…', editOverride),
      override && renderButton('Remove the override', () => setValue('override', undefined)),
    ),
  ];
}
