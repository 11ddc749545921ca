// Draws batches of images side by side in a PNG file, one batch to a row.
#include <math.h>
#include <png.h>

enum { ZOOM = 4, TILE = ZOOM * SIDE, MARGIN = 4, PITCH = TILE + MARGIN };

static void write_picture(const char *path, images *rows, int count) {
    png_image picture = {.version = PNG_IMAGE_VERSION, .format = PNG_FORMAT_RGB};
    picture.width = SAMPLES * PITCH - MARGIN;
    picture.height = count * PITCH - MARGIN;
    png_byte *bytes = malloc(PNG_IMAGE_SIZE(picture)), *next = bytes;
    if (!bytes) perror(path), exit(1);
    for (unsigned y = 0; y < picture.height; y++)
        for (unsigned x = 0; x < picture.width; x++)
            for (int channel = 0; channel < CHANNELS; channel++) {
                const float *plane = rows[y / PITCH] + x / PITCH * SIZE + channel * SIDE * SIDE;
                int inside = y % PITCH < TILE && x % PITCH < TILE;
                float value = inside ? plane[y % PITCH / ZOOM * SIDE + x % PITCH / ZOOM] : 1;
                *next++ = lrintf((fminf(fmaxf(value, -1), 1) + 1) * 127.5f);
            }
    if (!png_image_write_to_file(&picture, path, 0, bytes, 0, NULL))
        fprintf(stderr, "%s: %s\n", path, picture.message), exit(1);
    free(bytes);
}
