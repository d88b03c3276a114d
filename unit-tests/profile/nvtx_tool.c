/* An NVTX tool that prints each range as it ends. Like a real one, it fills every slot. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLBACKS = 1, CORE2 = 5, MODULES = 7, PUSH = 4, POP = 5, CREATE = 12, ASCII = 1 };

typedef void (*Function)(void);
typedef struct {
    size_t size;
    int (*table_of)(int module, Function ***table, unsigned *size);
} Callbacks;
typedef struct {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char *message;
} Attributes;

static _Thread_local const char *open;

static const char *create(const char *name) { return name; }

static int push(const char *domain, const Attributes *range) {
    if (!domain || open || range->size != sizeof *range || range->message_type != ASCII) abort();
    open = range->message;
    return 0;
}

static int pop(const char *domain) {
    if (!open) abort();
    printf("range %s: %s\n", domain, open);
    open = NULL;
    return 0;
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
    const Callbacks *callbacks = export_table(CALLBACKS);
    for (int module = 1; module < MODULES; module++) {
        Function **table;
        unsigned size;
        if (!callbacks->table_of(module, &table, &size)) return 0;
        for (unsigned id = 1; id < size; id++) *table[id] = abort;
        if (module != CORE2) continue;
        *table[CREATE] = (Function)create;
        *table[PUSH] = (Function)push;
        *table[POP] = (Function)pop;
    }
    return 1;
}
