// Splits a batch over MPI ranks. The result has the same bits on any number of them.
#include <lipv.h>
#include <mpi.h>
#include <stdio.h>

enum { BATCH = 7, SIZE = 1000, STEPS = 20 };

static void check(lipv_status status) {
    if (status != LIPV_OK) {
        fprintf(stderr, "%s\n", lipv_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    static float x[BATCH * SIZE], output[BATCH][2][SIZE], whole[BATCH * SIZE];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    // The ranks already fill the cores.
    check(lipv_set_num_threads(1));

    int counts[ranks], starts[ranks];
    for (int r = 0; r < ranks; r++) {
        starts[r] = BATCH * r / ranks * SIZE;
        counts[r] = BATCH * (r + 1) / ranks * SIZE - starts[r];
    }
    size_t first = starts[rank] / SIZE, batch = counts[rank] / SIZE;

    lipv_schedule *schedule;
    check(lipv_schedule_cosine(STEPS, &schedule));
    check(lipv_normal(&(lipv_normal_args){.struct_size = sizeof(lipv_normal_args), .batch = batch,
                                          .sample_size = SIZE, .seed = 42, .first_sample = first, .out = x}));
    for (int t = STEPS - 1; t >= 0; t--) {
        // Your network goes here.
        for (size_t i = 0; i < batch * SIZE; i++) output[i / SIZE][0][i % SIZE] = x[i] / 2;
        check(lipv_step(schedule, &(lipv_step_args){.struct_size = sizeof(lipv_step_args), .batch = batch,
                                                    .sample_size = SIZE, .t = t, .model_output = output,
                                                    .clip = 1.5, .x = x, .x_prev = x,
                                                    .seed = 42, .first_sample = first}));
    }

    MPI_Gatherv(x, counts[rank], MPI_FLOAT, whole, counts, starts, MPI_FLOAT, 0, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < BATCH * SIZE; i++) printf("%a\n", whole[i]);
    lipv_schedule_free(schedule);
    return MPI_Finalize();
}
