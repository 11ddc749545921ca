C     A whole sampler in Fortran 77, for Gaussian data of spread 0.5.
C     Build: gfortran sampler.f -llipv
      PROGRAM SAMPLE
      INTEGER N, NSTEPS
      PARAMETER (N = 20000, NSTEPS = 50)
      DOUBLE PRECISION X(N), EPS(N), V(N), NOISE(N), A, P, ABAR, TOTAL
      INTEGER I, IT, INFO
C
      CALL LIPV_DRANDN(42, 0, N, X, INFO)
      CALL CHECK(INFO)
      DO 10 IT = NSTEPS, 1, -1
         A = ABAR(IT, NSTEPS)
         P = ABAR(IT - 1, NSTEPS)
         CALL NET(X, N, A, P, EPS, V)
         CALL LIPV_DRANDN(42, IT, N, NOISE, INFO)
         CALL CHECK(INFO)
         CALL LIPV_DSTEP(EPS, V, X, NOISE, N, A, P, 0D0, X, INFO)
         CALL CHECK(INFO)
   10 CONTINUE
      TOTAL = 0
      DO 20 I = 1, N
         TOTAL = TOTAL + X(I)**2
   20 CONTINUE
      PRINT '(A, F7.4)', 'spread', SQRT(TOTAL / N)
      END
C
C     The program's own schedule. It is 1 at IT = 0.
      DOUBLE PRECISION FUNCTION ABAR(IT, NSTEPS)
      INTEGER IT, NSTEPS
      ABAR = COS(1.56D0 * IT / NSTEPS)**2
      END
C
C     What a perfect network would output for this data.
      SUBROUTINE NET(X, N, A, P, EPS, V)
      INTEGER N, I
      DOUBLE PRECISION X(N), A, P, EPS(N), V(N), NOW, BEST
      NOW = 1 - 0.75D0 * A
      BEST = 0
      IF (P .LT. 1) BEST = 1 + 2 * LOG((1 - 0.75D0 * P) / NOW)
     &                           / LOG((1 - A) / (1 - P))
      DO 10 I = 1, N
         EPS(I) = SQRT(1 - A) / NOW * X(I)
         V(I) = BEST
   10 CONTINUE
      END
C
C     lipv.h lists the statuses.
      SUBROUTINE CHECK(INFO)
      INTEGER INFO
      IF (INFO .EQ. 0) RETURN
      PRINT *, 'lipv refused a call with the status', INFO
      STOP 1
      END
