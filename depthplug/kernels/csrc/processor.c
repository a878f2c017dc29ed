// Whether this processor runs the library that this file is part of.
#ifdef __aarch64__
#include <sys/auxv.h>

int usable(void) {
#ifdef __ARM_FEATURE_DOTPROD
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return 1;
#endif
}

int multiplies_pairs(void) { return 0; }

#else
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HAS __builtin_cpu_supports
enum { AMX_WITH_INT8_AND_BF16 = 3 << 24 | 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };

// It must itself run on any processor.
__attribute__((target("arch=x86-64"))) int usable(void) {
  __builtin_cpu_init();
  int has = HAS("avx2") && HAS("fma");  // All such have F16C.
#ifdef __AVX512F__
  has = has && HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw");
#endif
#ifdef __AVX512VNNI__
  has = has && HAS("avx512vnni");
#endif
#ifdef __AMX_INT8__
  unsigned a, b, c, d = 0;
  if (has) __cpuid_count(7, 0, a, b, c, d);
  has = !(~d & AMX_WITH_INT8_AND_BF16) && !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
#endif
  return has;
}

int multiplies_pairs(void) {
#if defined __AMX_BF16__
  return 1;
#elif defined __AVX512VNNI__
  return HAS("avx512bf16") != 0;
#else
  return 0;
#endif
}
#endif
