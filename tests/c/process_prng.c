// Stands in for bcryptprimitives.dll, which Wine 8 lacks. lipv itself never calls this.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T bytes) { return RtlGenRandom(data, bytes); }
