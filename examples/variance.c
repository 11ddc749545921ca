// Prints learned variances.
// Usage: variance [beta_t alpha_bar_t alpha_bar_prev [v ...]]
#include <lipv.h>
#include <stdio.h>
#include <stdlib.h>

static double number(const char *text) {
    double value;
    char extra;
    if (sscanf(text, "%lf %c", &value, &extra) != 1) {
        fprintf(stderr, "\"%s\" is not a number\n", text);
        exit(2);
    }
    return value;
}

int main(int argc, char **argv) {
    if (argc == 2 || argc == 3) {
        fprintf(stderr, "usage: %s [beta_t alpha_bar_t alpha_bar_prev [v ...]]\n", argv[0]);
        return 2;
    }
    double beta_t = argc > 1 ? number(argv[1]) : 0.2;
    double alpha_bar_t = argc > 1 ? number(argv[2]) : 0.72;
    double alpha_bar_prev = argc > 1 ? number(argv[3]) : 0.9;

    size_t n = argc > 4 ? (size_t)argc - 4 : 5;
    double *v = calloc(3 * n, sizeof *v);
    if (!v) return perror("variance"), 1;
    double *rounded = v + n, *exact = v + 2 * n;
    for (size_t i = 0; i < n; i++) v[i] = argc > 4 ? number(argv[4 + i]) : -1 + 0.5 * i;

    if (lipv_learned_variance(v, n, beta_t, alpha_bar_t, alpha_bar_prev, rounded) != LIPV_OK ||
        lipv_variance_f64(v, n, beta_t, alpha_bar_t, alpha_bar_prev, exact) != LIPV_OK) {
        fprintf(stderr, "%s\n", lipv_last_error());
        return 1;
    }
    printf("beta_t = %.15g, alpha_bar_t = %.15g, alpha_bar_prev = %.15g\n", beta_t, alpha_bar_t,
           alpha_bar_prev);
    printf("%8s  %10s  %s\n", "v", "variance", "unrounded");
    for (size_t i = 0; i < n; i++) printf("%8g  %10.6f  %.14g\n", v[i], rounded[i], exact[i]);
    free(v);
    return 0;
}
