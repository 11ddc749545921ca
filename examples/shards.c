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
    size_t first = starts[rank] / SIZE, samples = counts[rank] / SIZE;

    lipv_schedule *schedule;
    check(lipv_schedule_cosine(STEPS, &schedule));
    lipv_batch batch;
    lipv_generator generator = {.seed = 42, .first_sample = first};
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, samples, SIZE));
    check(lipv_normal(&batch, &generator, x));

    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = output;
    step.model_output_size = 2 * samples * SIZE;
    step.x = step.x_prev = x;
    step.generator = &generator;
    step.clip = 1.5;
    for (int64_t t = STEPS - 1; t >= 0; t--) {
        // Your network goes here.
        for (size_t i = 0; i < samples * SIZE; i++) output[i / SIZE][0][i % SIZE] = x[i] / 2;
        check(lipv_step(schedule, &batch, &t, 1, &step));
    }

    MPI_Gatherv(x, counts[rank], MPI_FLOAT, whole, counts, starts, MPI_FLOAT, 0, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < BATCH * SIZE; i++) printf("%a\n", whole[i]);
    lipv_schedule_free(schedule);
    return MPI_Finalize();
}
