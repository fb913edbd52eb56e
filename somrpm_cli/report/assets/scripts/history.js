// Undo and redo, over snapshots of any kind.

export class History {
  constructor(first) {
    this.snapshots = [first];
    this.at = 0;
  }

  get current() {
    return this.snapshots[this.at];
  }

  /** With `amend`, the snapshot replaces the current one: a word that is typed is one step. */
  record(snapshot, amend) {
    if (!amend || !this.at) this.at++;
    this.snapshots.splice(this.at, Infinity, snapshot);
  }

  /** `steps` is -1 to undo, and 1 to redo. */
  canMove(steps) {
    return this.at + steps in this.snapshots;
  }

  move(steps) {
    this.at += steps;
  }
}
