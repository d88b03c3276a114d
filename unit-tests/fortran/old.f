C     A program from before OpenSHMEM: fixed form, implicit types, data
C     in COMMON, START_PES, and no finalize.
      PROGRAM OLD
      INCLUDE 'mpp/shmem.fh'
      INCLUDE 'mpp/shmemx.fh'
      INTEGER PSYNC(SHMEM_REDUCE_SYNC_SIZE)
C     These complex numbers start between two longs.
      COMPLEX Z, TOTAL, WORK(2)
      CHARACTER*5 WORD
      COMMON /SYNC/ PSYNC, KNOWN
      COMMON INBOX, Z, TOTAL, WORK, WORD
      EXTERNAL FIRST

      CALL START_PES(0)
      ME = MY_PE()
      NPES = NUM_PES()
      NEXT = MOD(ME + 1, NPES)
      IF (.NOT. SHMEM_PE_ACCESSIBLE(NEXT)) STOP 1
      IF (.NOT. SHMEM_ADDR_ACCESSIBLE(KNOWN, NEXT)) STOP 2
      IF (SHMEM_PTR(INBOX, ME) .NE. LOC(INBOX)) STOP 3

      CALL SHMEM_INTEGER_GET(K, KNOWN, 1, NEXT)
      CALL SHMEM_INTEGER_PUT(INBOX, K + NEXT, 1, NEXT)
      CALL SHMEM_CHARACTER_PUT(WORD, 'HELLO', 5, NEXT)
      Z = CMPLX(1, ME)
      CALL SHMEM_BARRIER_ALL
      IF (INBOX .NE. 77 + ME .OR. WORD .NE. 'HELLO') STOP 4
      CALL SHMEM_COMP4_SUM_TO_ALL(TOTAL, Z, 1, 0, 0, NPES, WORK, PSYNC)
      IF (ABS(TOTAL - CMPLX(NPES, NPES * (NPES - 1) / 2)) .GT. 0) STOP 5
      IF (ME .EQ. 0) PRINT '(A)', 'passed'
C     This reports any floating-point exception that has been raised.
      STOP
      END

      BLOCK DATA FIRST
      INCLUDE 'mpp/shmem.fh'
      INTEGER PSYNC(SHMEM_REDUCE_SYNC_SIZE)
      COMMON /SYNC/ PSYNC, KNOWN
      DATA PSYNC /SHMEM_REDUCE_SYNC_SIZE * SHMEM_SYNC_VALUE/, KNOWN /77/
      END
