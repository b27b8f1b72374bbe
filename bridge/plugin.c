/* A TensorFlow filesystem plugin that hands each operation to one Python callback.
 *
 * It needs neither TensorFlow's headers nor Python's: the tables below restate the layout of
 * TensorFlow's plugin ABI 0, and Python passes in the functions that it calls at run time.
 */

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define APPEND_BUFFER (256 << 10)

enum { OK = 0, CANCELLED = 1, RESOURCE_EXHAUSTED = 8, FAILED_PRECONDITION = 9, NOT_BEGUN = -1 };

typedef struct Status Status;
typedef struct { void *state; } Object; /* A filesystem, a file or a region. */
typedef struct { int64_t length, mtime_nsec; bool is_directory; } Statistics;

/* Mirrored by Call in _library.py. */
typedef struct {
  const char *operation, *path, *target;
  int64_t handle;
  void *buffer;
  uint64_t offset, size;
  int64_t results[3];
  char *reply; /* A message, names or a file's content, from tfvfs_reply. */
  uint64_t reply_size;
  int code;
} Call;

typedef struct Writer {
  int64_t handle, position;
  size_t used;
  bool closed, failed, published;
  struct Writer *previous, *next;
  char buffer[APPEND_BUFFER];
} Writer;

static void (*set_status)(Status *, int, const char *);
static void (*callback)(Call *);
static const char *next_scheme;

/* The gate. A thread that asks for the GIL while Python shuts down never comes back, and
 * TensorFlow would wait for it. The mutex is never held during a call into Python. */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;
static int in_flight;
static bool shut;
static Writer *writers;

static bool enter(Status *status) {
  pthread_mutex_lock(&mutex);
  bool open = !shut;
  in_flight += open;
  pthread_mutex_unlock(&mutex);
  if (!open && status) set_status(status, CANCELLED, "tfvfs: Python is exiting");
  return open;
}

static void leave(void) {
  pthread_mutex_lock(&mutex);
  if (--in_flight <= 0 && shut) pthread_cond_broadcast(&idle);
  pthread_mutex_unlock(&mutex);
}

static void before_fork(void) { pthread_mutex_lock(&mutex); }
static void in_parent(void) { pthread_mutex_unlock(&mutex); }
static void in_child(void) {
  in_flight = 0;
  writers = NULL; /* They are the parent's to publish. */
  pthread_mutex_unlock(&mutex);
}

/* Python's collector is off while any callback runs. TensorFlow may hold a lock of its own as it
 * calls us, and collecting a tf.Variable or an iterator would then wait for that lock for good.
 * This is done here because even the first line of the callback could start a collection. */

typedef struct {
  int (*take_gil)(void);
  void (*release_gil)(int);
  int (*disable)(void), (*enable)(void);
} Python;

static Python python;
static int callbacks; /* These two are guarded by the GIL. */
static bool collector_was_on;

EXPORT bool tfvfs_collector_is_paused(void) { return collector_was_on; }

/* Also called in a forked child, where the parent's callbacks never end. */
EXPORT void tfvfs_resume_collector(void) {
  if (collector_was_on) python.enable();
  collector_was_on = false;
  callbacks = 0;
}

static void dispatch(Call *call) {
  int gil = python.take_gil();
  callbacks++;
  collector_was_on |= python.disable();
  callback(call);
  if (--callbacks <= 0) tfvfs_resume_collector();
  python.release_gil(gil);
}

/* A signal handler's exception cannot cross TensorFlow's frames. So, as with TensorFlow's own
 * I/O, the handlers of these signals wait until the main thread's operation is over. */

static const int SIGNALS[] = {SIGINT, SIGTERM};
static volatile sig_atomic_t postponed[2];
static uintptr_t main_thread;

static void postpone(int number) { postponed[number == SIGNALS[1]] = 1; }

static void dispatch_undisturbed(Call *call) {
  struct sigaction before[2], waiting = {.sa_handler = postpone, .sa_flags = SA_RESTART};
  bool handled[2];
  for (int i = 0; i < 2; i++) {
    sigaction(SIGNALS[i], NULL, &before[i]);
    handled[i] = before[i].sa_handler != SIG_DFL && before[i].sa_handler != SIG_IGN;
    if (handled[i]) sigaction(SIGNALS[i], &waiting, NULL);
  }
  dispatch(call);
  if (call->code == NOT_BEGUN) { /* A Ctrl-C from just before struck as Python woke up. */
    postponed[0] = handled[0];
    dispatch(call);
  }
  for (int i = 0; i < 2; i++) {
    if (handled[i]) sigaction(SIGNALS[i], &before[i], NULL);
    if (postponed[i]) {
      postponed[i] = 0;
      raise(SIGNALS[i]);
    }
  }
}

/* Calls Python from inside the gate. After a success the reply is the caller's to free. */
static bool invoke(Call *call, Status *status) {
  call->code = NOT_BEGUN;
  if ((uintptr_t)pthread_self() == main_thread) dispatch_undisturbed(call);
  else dispatch(call);
  if (call->code == OK) return true;
  if (status) {
    set_status(status, call->code == NOT_BEGUN ? CANCELLED : call->code,
               call->reply ? call->reply : "tfvfs: interrupted");
  }
  free(call->reply);
  call->reply = NULL;
  return false;
}

static bool forward(Call *call, Status *status) {
  if (!enter(status)) return false;
  bool ok = invoke(call, status);
  leave();
  return ok;
}

static void *allocate(size_t size, Status *status) {
  void *memory = calloc(1, size ? size : 1);
  if (!memory) set_status(status, RESOURCE_EXHAUSTED, "tfvfs: out of memory");
  return memory;
}

/* Reading. */

static void reader_cleanup(Object *file) {
  forward(&(Call){.operation = "release", .handle = (intptr_t)file->state}, NULL);
}

static int64_t reader_read(const Object *file, uint64_t offset, size_t n, char *buffer,
                           Status *status) {
  Call call = {"read", .handle = (intptr_t)file->state, .buffer = buffer, offset, n};
  forward(&call, status);
  return call.results[0]; /* At the end of the file it comes with OUT_OF_RANGE. */
}

static void region_cleanup(Object *region) {
  free(((Call *)region->state)->reply);
  free(region->state);
}

static const void *region_data(const Object *region) { return ((Call *)region->state)->reply; }
static uint64_t region_length(const Object *region) { return ((Call *)region->state)->reply_size; }

/* Writing. TensorFlow appends a few bytes at a time, so those are gathered here. */

static bool tell_writer(Writer *writer, const char *operation, const void *data, size_t size,
                        Status *status) {
  Call call = {operation, .handle = writer->handle, .buffer = (void *)data, .size = size};
  bool ok = invoke(&call, status);
  writer->failed |= !ok;
  return ok;
}

/* Passes on what was gathered, with an operation to follow it. After a failure bytes may be
 * missing, so the file is never published. */
static bool drain(Writer *writer, const char *operation, Status *status) {
  size_t used = writer->used;
  writer->used = 0;
  if (writer->failed) return tell_writer(writer, "refuse", NULL, 0, status);
  return tell_writer(writer, operation, writer->buffer, used, status);
}

static void finish(Writer *writer) {
  if (!writer->closed && !writer->failed) drain(writer, "close_dropped", NULL);
  writer->closed = true;
  tell_writer(writer, "release", NULL, 0, NULL);
}

static void writer_cleanup(Object *file) {
  Writer *writer = file->state;
  if (!enter(NULL)) return; /* tfvfs_shut has it. */
  pthread_mutex_lock(&mutex);
  if (writer->next) writer->next->previous = writer->previous;
  if (writer->previous) writer->previous->next = writer->next;
  else if (writers == writer) writers = writer->next;
  pthread_mutex_unlock(&mutex);
  finish(writer);
  free(writer);
  leave();
}

static void writer_append(const Object *file, const char *data, size_t n, Status *status) {
  Writer *writer = file->state;
  if (!enter(status)) return;
  if (writer->closed) {
    set_status(status, FAILED_PRECONDITION, "tfvfs: the file is closed");
  } else if ((!writer->failed && writer->used + n <= APPEND_BUFFER) ||
             drain(writer, "append", status)) {
    if (n > APPEND_BUFFER) {
      tell_writer(writer, "append", data, n, status);
    } else if (n) {
      memcpy(writer->buffer + writer->used, data, n);
      writer->used += n;
    }
    writer->position += (int64_t)n;
  }
  leave();
}

static int64_t writer_tell(const Object *file, Status *status) {
  (void)status;
  return ((Writer *)file->state)->position;
}

static void writer_sync(const Object *file, Status *status) {
  if (!enter(status)) return;
  drain(file->state, "sync", status);
  leave();
}

static void writer_close(const Object *file, Status *status) {
  Writer *writer = file->state;
  if (!enter(status)) return;
  if (!writer->published) writer->published = drain(writer, "close", status);
  writer->closed = true;
  leave();
}

static void open_writer(const char *operation, const char *path, Object *file, Status *status) {
  Writer *writer = allocate(sizeof *writer, status);
  Call call = {.operation = operation, .path = path};
  if (!writer || !enter(status)) return free(writer);
  if (invoke(&call, status)) {
    writer->handle = call.results[0];
    writer->position = call.results[1];
    file->state = writer;
    pthread_mutex_lock(&mutex);
    if ((writer->next = writers)) writers->previous = writer;
    writers = writer;
    pthread_mutex_unlock(&mutex);
  } else {
    free(writer);
  }
  leave();
}

/* The filesystem. It has no state: each path keeps its scheme. */

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void init(Object *fs, Status *status) {}
static void cleanup(Object *fs) {}
static char *translate_name(const Object *fs, const char *uri) { return strdup(uri); }

static void new_reader(const Object *fs, const char *path, Object *file, Status *status) {
  Call call = {.operation = "new_reader", .path = path};
  if (forward(&call, status)) file->state = (void *)(intptr_t)call.results[0];
}

static void new_writer(const Object *fs, const char *path, Object *file, Status *status) {
  open_writer("new_writer", path, file, status);
}

static void new_appender(const Object *fs, const char *path, Object *file, Status *status) {
  open_writer("new_appender", path, file, status);
}

static void new_region(const Object *fs, const char *path, Object *region, Status *status) {
  Call *call = allocate(sizeof *call, status);
  if (!call) return;
  *call = (Call){.operation = "new_region", .path = path};
  if (forward(call, status)) region->state = call;
  else free(call);
}

#define ON_ONE_PATH(name)                                                \
  static void name(const Object *fs, const char *path, Status *status) { \
    forward(&(Call){.operation = #name, .path = path}, status);          \
  }
#define ON_TWO_PATHS(name)                                                                   \
  static void name(const Object *fs, const char *path, const char *target, Status *status) { \
    forward(&(Call){.operation = #name, .path = path, .target = target}, status);            \
  }

ON_ONE_PATH(create_dir)
ON_ONE_PATH(recursively_create_dir)
ON_ONE_PATH(delete_file)
ON_ONE_PATH(delete_dir)
ON_ONE_PATH(path_exists)
ON_TWO_PATHS(rename_file)
ON_TWO_PATHS(copy_file)

static void delete_recursively(const Object *fs, const char *path, uint64_t *files,
                               uint64_t *directories, Status *status) {
  Call call = {.operation = "delete_recursively", .path = path, .results = {0, 1}};
  forward(&call, status);
  *files = (uint64_t)call.results[0];
  *directories = (uint64_t)call.results[1];
}

static void stat_path(const Object *fs, const char *path, Statistics *found, Status *status) {
  Call call = {.operation = "stat", .path = path};
  forward(&call, status);
  *found = (Statistics){call.results[0], call.results[1], call.results[2] != 0};
}

static int64_t get_file_size(const Object *fs, const char *path, Status *status) {
  Call call = {.operation = "get_file_size", .path = path};
  forward(&call, status);
  return call.results[0];
}

/* The reply holds the names, each ended by a NUL. TensorFlow frees them one by one. */
static int get_names(const char *operation, const char *path, char ***names, Status *status) {
  Call call = {.operation = operation, .path = path};
  if (!forward(&call, status)) return -1;
  int count = (int)call.results[0], done = 0;
  *names = allocate((size_t)count * sizeof **names, status);
  for (const char *name = call.reply; *names && done < count; name += strlen(name) + 1) {
    if (!((*names)[done] = allocate(strlen(name) + 1, status))) break;
    strcpy((*names)[done++], name);
  }
  free(call.reply);
  return *names ? done : -1;
}

static int get_children(const Object *fs, const char *path, char ***names, Status *status) {
  return get_names("get_children", path, names, status);
}

static int get_matching_paths(const Object *fs, const char *glob, char ***names, Status *status) {
  return get_names("get_matching_paths", glob, names, status);
}

static void flush_caches(const Object *fs) { forward(&(Call){.operation = "flush_caches"}, NULL); }

/* Registration. */

typedef void (*Slot)(void);
typedef struct { int abi, api; size_t size; Slot *slots; } Table;
typedef struct { char *scheme; Table filesystem, reader, writer, region; } SchemeInfo;
typedef struct {
  size_t count;
  SchemeInfo *schemes;
  void *(*allocate)(size_t);
  void (*free)(void *);
} PluginInfo;

static Table table(const Slot *slots, size_t size) {
  Slot *copy = malloc(size);
  return (Table){0, 0, size, copy ? memcpy(copy, slots, size) : NULL};
}

#define TABLE(...) table((Slot[]){__VA_ARGS__}, sizeof((Slot[]){__VA_ARGS__}))

EXPORT void TF_InitPlugin(PluginInfo *info) {
  SchemeInfo *scheme = next_scheme ? malloc(sizeof *scheme) : NULL;
  *info = (PluginInfo){scheme != NULL, scheme, malloc, free};
  if (!scheme) return;
  *scheme = (SchemeInfo){
      strdup(next_scheme),
      /* Only the first 22 slots: later ones have moved between releases of the same ABI.
       * TensorFlow makes paths_exist and is_directory out of the others, with the codes that its
       * callers expect. */
      TABLE((Slot)init, (Slot)cleanup, (Slot)new_reader, (Slot)new_writer, (Slot)new_appender,
            (Slot)new_region, (Slot)create_dir, (Slot)recursively_create_dir, (Slot)delete_file,
            (Slot)delete_dir, (Slot)delete_recursively, (Slot)rename_file, (Slot)copy_file,
            (Slot)path_exists, NULL /* paths_exist */, (Slot)stat_path, NULL /* is_directory */,
            (Slot)get_file_size, (Slot)translate_name, (Slot)get_children,
            (Slot)get_matching_paths, (Slot)flush_caches),
      TABLE((Slot)reader_cleanup, (Slot)reader_read),
      TABLE((Slot)writer_cleanup, (Slot)writer_append, (Slot)writer_tell,
            (Slot)writer_sync /* flush */, (Slot)writer_sync, (Slot)writer_close),
      TABLE((Slot)region_cleanup, (Slot)region_data, (Slot)region_length),
  };
}

/* Called from Python. */

EXPORT void tfvfs_connect(void (*status_setter)(Status *, int, const char *),
                          void (*python_callback)(Call *), uintptr_t python_main_thread,
                          const Python *python_functions) {
  python = *python_functions;
  main_thread = python_main_thread;
  set_status = status_setter;
  callback = python_callback;
  pthread_atfork(before_fork, in_parent, in_child);
}

/* Names the scheme that the next TF_InitPlugin reports. The caller keeps the string alive. */
EXPORT void tfvfs_offer(const char *scheme) { next_scheme = scheme; }

EXPORT bool tfvfs_reply(Call *call, const char *data, uint64_t size) {
  free(call->reply);
  call->reply = NULL;
  /* TensorFlow uses a region as a tensor's memory only if it is aligned. */
  if (posix_memalign((void **)&call->reply, 64, size + 1)) return false;
  memcpy(call->reply, data, size);
  call->reply[call->reply_size = size] = '\0';
  return true;
}

/* Waits for the calls in flight and publishes what is still open. Later calls are CANCELLED. */
EXPORT void tfvfs_shut(void) {
  pthread_mutex_lock(&mutex);
  shut = true;
  while (in_flight > 0) pthread_cond_wait(&idle, &mutex);
  Writer *open = writers;
  writers = NULL;
  pthread_mutex_unlock(&mutex);
  for (; open; open = open->next) finish(open);
}
