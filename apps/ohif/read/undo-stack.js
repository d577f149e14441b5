// Undo and redo over steps of the form `{ undo(), redo() }`.

export class UndoStack {
  #doneSteps = [];
  #undoneSteps = [];
  #isRestoring = false;

  get lastStep() {
    return this.#doneSteps.at(-1);
  }

  get canRedo() {
    return this.#undoneSteps.length > 0;
  }

  hasStep(step) {
    return this.#doneSteps.includes(step);
  }

  /** Restoring one of OHIF's annotations can record another step, which is ignored. */
  pushStep(step) {
    if (this.#isRestoring) return;
    this.#doneSteps.push(step);
    this.#undoneSteps = [];
  }

  removeStep(step) {
    this.#doneSteps = this.#doneSteps.filter((other) => other !== step);
    this.#undoneSteps = this.#undoneSteps.filter((other) => other !== step);
  }

  clearSteps() {
    this.#doneSteps = [];
    this.#undoneSteps = [];
  }

  undoStep() {
    this.#moveStep(this.#doneSteps, this.#undoneSteps, 'undo');
  }

  redoStep() {
    this.#moveStep(this.#undoneSteps, this.#doneSteps, 'redo');
  }

  #moveStep(source, destination, method) {
    const step = source.pop();
    if (!step) return;
    destination.push(step);
    this.#isRestoring = true;
    try {
      step[method]();
    } finally {
      this.#isRestoring = false;
    }
  }
}
