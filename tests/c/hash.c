// Prints a hash of the results of every call, to compare one platform with another.
#include "every_call.h"

int main(void) {
    open_library();
    printf("%016llx\n", (unsigned long long)every_call(usual_schedule()));
    return 0;
}
