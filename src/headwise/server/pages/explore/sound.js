// A map of words (down) against time (across), under the recording's spectrogram.
"use strict";

class SoundMap extends Matrix {
  fit() {
    this.host.style.cssText = `--cell: 18px; --rows: ${this.rows}; --columns: ${this.columns}`;
  }

  /** `times` label the columns. */
  showSound(picture, times) {
    this.keys.style.backgroundImage = `url("${picture}")`;
    fill(this.host.querySelector(".corner"), element("span", {}, "sound"), element("span", {}, "words"));
    this.keys.dataset.from = times[0];
    this.keys.dataset.to = times.at(-1);
  }
}
