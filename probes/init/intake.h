/* Where programs in a sandbox send spans and hooks: OTLP/HTTP's own port, on its loopback. */
#define INTAKE_PORT 4318
