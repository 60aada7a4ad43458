"use strict";

let audio; // Browsers let sound start only after a click.
let playing;

// Sound, picture and cursor all follow the audio clock, so they can't drift apart.
class Player {
  constructor(element) {
    this.data = element.dataset;
    [this.canvas, this.frames, this.button, this.slider] = ["canvas", "img", "button", "input"].map(
      (name) => element.querySelector(name),
    );
    const overlay = element.parentElement.querySelector(".overlay");
    this.cursor = overlay.querySelector("i");
    this.time = 0;
    this.button.onclick = () => this.toggle();
    this.slider.oninput = () => this.seek(this.slider.valueAsNumber);
    overlay.onpointerdown = overlay.onpointermove = (event) => {
      const box = overlay.getBoundingClientRect();
      if (event.buttons === 1) this.seek(((event.clientX - box.left) / box.width) * this.data.span);
    };
    if (this.canvas) {
      this.canvas.onclick = this.button.onclick;
      this.frames.onload = () => this.draw();
      if (this.frames.complete) this.draw();
    }
  }

  draw() {
    const { width, height, dataset } = this.canvas;
    const frame = Math.min(Math.floor(this.time * dataset.fps), dataset.frames - 1);
    const across = this.frames.naturalWidth / width;
    const [x, y] = [(frame % across) * width, Math.floor(frame / across) * height];
    this.canvas.getContext("2d").drawImage(this.frames, x, y, width, height, 0, 0, width, height);
  }

  show(time) {
    this.slider.value = this.time = Math.min(Math.max(time, 0), this.data.played);
    this.cursor.hidden = false;
    this.cursor.style.left = `${(100 * this.time) / this.data.span}%`;
    if (this.canvas) this.draw();
  }

  seek(time) {
    this.pause();
    this.show(time);
  }

  toggle() {
    return playing === this ? this.pause() : this.play();
  }

  async play() {
    playing?.pause();
    playing = this;
    this.button.textContent = "Pause";
    const run = (this.run = {});
    audio ??= new AudioContext();
    await audio.resume();
    if (this.data.sound && !this.sound) {
      const bytes = Uint8Array.from(atob(this.data.sound), (letter) => letter.charCodeAt(0));
      this.sound = await audio.decodeAudioData(bytes.buffer);
    }
    if (this.run !== run) return;
    const from = this.time < this.data.played ? this.time : 0;
    const began = audio.currentTime;
    run.source = new AudioBufferSourceNode(audio, { buffer: this.sound });
    run.source.connect(audio.destination);
    run.source.start(began, from);
    const follow = () => {
      if (this.run !== run) return;
      this.show(from + Math.max(audio.currentTime - began - (audio.outputLatency ?? 0), 0));
      if (this.time < this.data.played) requestAnimationFrame(follow);
      else this.pause();
    };
    follow();
  }

  pause() {
    this.run?.source?.stop();
    this.run = undefined;
    this.button.textContent = "Play";
    if (playing === this) playing = undefined;
  }
}

for (const element of document.querySelectorAll(".player")) new Player(element);
