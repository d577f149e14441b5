// Form controls, built from the field specifications of `/info/`. Only the server parses values.
import { isMultipleChoice } from '../fields.js';
import { buildFieldKey, setExamValue, setNoduleValue } from '../read/edits.js';
import { session } from '../session.js';
import { tags } from './dom.js';

const { div, input, label, option, select, span } = tags;

const BOOLEAN_LABELS = { true: 'yes', false: 'no' };
const formatValue = (value) => BOOLEAN_LABELS[value] ?? String(value);

let typedText = null; // a reply, which may trim it, must not replace text that is being typed

/** A binding connects controls to the values of a mark, or to a section of the state. */
export const bindRow = (read, row) => ({
  read,
  owner: row.id,
  values: row.values,
  result: row.result,
  setValue: (...args) => setNoduleValue(read, row.id, ...args),
});

export const bindSection = (read, section) => ({
  read,
  owner: section,
  values: read.draft[section],
  result: read.rows.find(({ result }) => result)?.result,
  setValue: (...args) => setExamValue(read, section, ...args),
});

/** Return the properties of an `input`, `textarea` or `select` that edits the value `name`. */
export function bindControl({ read, owner, values, setValue }, name, isTyped) {
  const key = buildFieldKey(owner, name);
  const rejected = read.rejectedEdits.get(key);
  const value = rejected ? rejected.edit.field.value : values[name];
  function finishTyping() {
    typedText = null;
    read.finishTyping();
  }
  return {
    key,
    name,
    value: isTyped && typedText?.key === key ? typedText.text : String(value ?? ''),
    ariaInvalid: String(Boolean(rejected)),
    oninput({ target: { value: text } }) {
      typedText = { key, text };
      setValue(name, text.trim() ? text : undefined, { isTyped });
    },
    onchange: finishTyping,
    onblur: finishTyping,
  };
}

export const renderForm = (binding, names = []) =>
  div(
    { className: 'srrl-form' },
    names.map((name) => renderField(binding, name)),
  );

function renderField(binding, name) {
  const term = session.info.terms[name];
  if (isMultipleChoice(term)) {
    const labels = term.choices.map((choice) => [choice, choice.replaceAll('-', ' ')]);
    return renderChecklist(binding, name, Object.fromEntries(labels));
  }
  const unit = term.unit && term.unit !== 'years' ? `, ${term.unit.replace('mm3', 'mm³')}` : '';
  return label(
    { key: name, title: term.help },
    span({}, term.label + unit),
    renderControl(binding, name),
  );
}

/** An empty control shows what was used in its place: a measurement, a DICOM tag, or nothing. */
export function renderControl(binding, name) {
  const term = session.info.terms[name];
  const { result } = binding;
  const usedText = result ? formatValue(result[name] ?? 'unknown') : '';
  const isChoice = term.choices.length > 0 || term.json_type === 'boolean';
  const properties = { ...bindControl(binding, name, !isChoice), ariaLabel: term.label };
  properties.className = properties.value ? 'srrl-given' : '';
  if (!isChoice) {
    const placeholder = properties.value ? '' : usedText;
    return input({
      type: 'text',
      inputMode: 'decimal',
      autocomplete: 'off',
      placeholder,
      ...properties,
    });
  }
  const choices = term.choices.length ? term.choices : Object.keys(BOOLEAN_LABELS);
  const labels = choices.map((choice) => [choice, formatValue(choice)]);
  return renderSelect(properties, [['', properties.value ? 'reset' : usedText], ...labels]);
}

/** `entries` are `[value, label]`. */
export const renderSelect = (properties, entries) =>
  select(
    properties,
    entries.map(([value, text]) => option({ key: value, value }, text)),
  );

export function renderChecklist({ values, setValue }, name, labels) {
  const checkedValues = [values[name] ?? []].flat();
  const toggleValue = ({ target }) => {
    const others = checkedValues.filter((value) => value !== target.value);
    const next = target.checked ? [...others, target.value] : others;
    setValue(name, next.length ? next : undefined);
  };
  return div(
    { className: 'srrl-checklist' },
    Object.entries(labels).map(([value, text]) => {
      const checked = checkedValues.includes(value);
      return label(
        {},
        input({ type: 'checkbox', name, value, checked, oninput: toggleValue }),
        text,
      );
    }),
  );
}
