// The loops that the kernels of host.py stand for, with OpenMP.
#include <math.h>

void saxpy(float a, const float *x, float *y, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; i++) y[i] += a * x[i];
}

void stencil(float a, const float *x, float *y, int n) {
#pragma omp parallel for
  for (int i = 1; i < n - 1; i++) y[i] = a * (x[i - 1] + x[i] + x[i + 1]);
}

void polynomial(float a, const float *x, float *y, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; i++) {
    float sum = 0;
    for (int k = 0; k < 16; k++) sum = sum * x[i] + a;
    y[i] = sum;
  }
}

void sigmoid(float a, const float *x, float *y, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; i++) y[i] = a / (1 + expf(-x[i]));
}
