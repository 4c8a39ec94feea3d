/** A seeded ChaCha20 generator. Scripts derive tokens from it, and Web Crypto's ciphers are asynchronous. */

const CONSTANTS = [0x61707865, 0x3320646e, 0x79622d32, 0x6b206574];
const COUNTER_INDEX = 12;

export class Keystream {
  readonly #state = new Uint32Array(16);
  readonly #block = new Uint32Array(16);
  #wordIndex = 16;

  /** `seed` is 64 hexadecimal digits. */
  constructor(seed: string, nonce = 0) {
    this.#state.set(CONSTANTS);
    for (let index = 0; index < 8; index++) {
      this.#state[4 + index] = parseInt(seed.slice(8 * index, 8 * index + 8), 16);
    }
    this.#state[COUNTER_INDEX + 2] = nonce;
  }

  nextWord(): number {
    if (this.#wordIndex === 16) this.#generateBlock();
    return this.#block[this.#wordIndex++];
  }

  fill(bytes: Uint8Array): void {
    for (let index = 0; index < bytes.length; index++) bytes[index] = this.nextWord();
  }

  #generateBlock(): void {
    const block = this.#block, state = this.#state;
    block.set(state);
    for (let round = 0; round < 20; round++) {
      // Columns in even rounds, and diagonals in odd ones.
      const shift = round & 1;
      for (let a = 0; a < 4; a++) {
        const b = 4 + (a + shift) % 4, c = 8 + (a + 2 * shift) % 4, d = 12 + (a + 3 * shift) % 4;
        mixWords(block, a, b, d, 16),
          mixWords(block, c, d, b, 12),
          mixWords(block, a, b, d, 8),
          mixWords(block, c, d, b, 7);
      }
    }
    for (let index = 0; index < 16; index++) block[index] += state[index];
    state[COUNTER_INDEX]++;
    this.#wordIndex = 0;
  }
}

/** Returns an sfc32 generator for `Math.random`, which needs speed and not secrecy. It has its own nonce. */
export function createFractionGenerator(seed: string): () => number {
  const stream = new Keystream(seed, 1), state = Int32Array.from({ length: 4 }, () => stream.nextWord());
  const nextWord = () => {
    const b = state[1], c = state[2], result = state[0] + b + state[3]++ | 0;
    state[0] = b ^ b >>> 9;
    state[1] = c + (c << 3);
    state[2] = (c << 21 | c >>> 11) + result;
    return result;
  };
  return () => ((nextWord() >>> 5) * 2 ** 26 + (nextWord() >>> 6)) / 2 ** 53;
}

function mixWords(block: Uint32Array, sum: number, added: number, rotated: number, bits: number): void {
  block[sum] += block[added];
  const nextWord = block[rotated] ^ block[sum];
  block[rotated] = nextWord << bits | nextWord >>> (32 - bits);
}
