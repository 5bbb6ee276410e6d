/* Draws digits for the examples to classify. */

#ifndef DIGITS_H
#define DIGITS_H

enum { Side = 28, Pixels = Side * Side, Classes = 10 };

/* Draws a 7 if `seven` is nonzero, and otherwise a 1, on a black image. */
static inline void drawDigit(float *image, int seven) {
  for (int y = 6; y < 24; ++y) {
    int centre = seven ? 20 - (y - 6) / 2 : 14;
    for (int x = seven && y < 9 ? 7 : centre - 1; x <= centre + 1; ++x)
      image[y * Side + x] = 1;
  }
}

static inline int likeliest(const float *probabilities) {
  int best = 0;
  for (int digit = 1; digit < Classes; ++digit)
    if (probabilities[digit] > probabilities[best])
      best = digit;
  return best;
}

#endif /* DIGITS_H */
