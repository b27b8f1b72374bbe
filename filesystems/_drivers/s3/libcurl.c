/* HTTP connections on the system's libcurl. The calling thread drives one or many, without the GIL.
 *
 * libcurl is opened at run time, so building this needs none of its headers. It speaks HTTP and
 * TLS, and checks the certificate and the host name. Its only thread lasts for one lookup of a
 * name, so a fork is safe. libcurl.pyi describes the interface.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* These numbers are part of the binary interfaces of libcurl and OpenSSL. */
enum {
  OPT_URL = 10002, OPT_PROXY = 10004, OPT_WRITEDATA = 10001, OPT_READDATA = 10009,
  OPT_ERRORBUFFER = 10010, OPT_WRITEFUNCTION = 20011, OPT_READFUNCTION = 20012,
  OPT_HTTPHEADER = 10023, OPT_HEADERDATA = 10029, OPT_UPLOAD = 46, OPT_SSL_VERIFYPEER = 64,
  OPT_CAINFO = 10065, OPT_FRESH_CONNECT = 74, OPT_HEADERFUNCTION = 20079, OPT_SSL_VERIFYHOST = 81,
  OPT_HTTP_VERSION = 84, OPT_CAPATH = 10097, OPT_BUFFERSIZE = 98, OPT_NOSIGNAL = 99,
  OPT_SSL_CTX_FUNCTION = 20108, OPT_SSL_CTX_DATA = 10109, OPT_INFILESIZE_LARGE = 30115,
  OPT_SOCKOPTFUNCTION = 20148, OPT_SOCKOPTDATA = 10149, OPT_CONNECTTIMEOUT_MS = 156,
  OPT_CLOSESOCKETFUNCTION = 20208, OPT_CLOSESOCKETDATA = 10209, OPT_TCP_KEEPALIVE = 213,
  OPT_PATH_AS_IS = 234, OPT_UPLOAD_BUFFERSIZE = 280, OPT_SSLVERSION = 32, OPT_QUICK_EXIT = 322,
  OPT_DNS_SHUFFLE_ADDRESSES = 275, INFO_ACTIVESOCKET = 0x500000 + 44, INFO_REQUEST_SIZE = 0x200000 + 12,
  MULTI_MAXCONNECTS = 6, HTTP_1_1 = 2, TLS_1_2_OR_LATER = 6, GLOBAL_ALL = 3,
  E_OUT_OF_MEMORY = 27, E_SSL_CACERT_BADFILE = 77, SSL_CTRL_SET_VERIFY_CERT_STORE = 106,
};
typedef struct { int kind; void *easy; union { void *other; int result; } data; } Message;

#define FUNCTIONS(F) \
  F(int, curl_global_init, long) \
  F(char *, curl_version, void) \
  F(void *, curl_easy_init, void) \
  F(int, curl_easy_setopt, void *, int, ...) \
  F(int, curl_easy_getinfo, void *, int, ...) \
  F(const char *, curl_easy_strerror, int) \
  F(void, curl_easy_cleanup, void *) \
  F(void *, curl_slist_append, void *, const char *) \
  F(void, curl_slist_free_all, void *) \
  F(void *, curl_multi_init, void) \
  F(int, curl_multi_setopt, void *, int, ...) \
  F(int, curl_multi_add_handle, void *, void *) \
  F(int, curl_multi_remove_handle, void *, void *) \
  F(int, curl_multi_perform, void *, int *) \
  F(int, curl_multi_poll, void *, void *, unsigned, int, int *) \
  F(Message *, curl_multi_info_read, void *, int *) \
  F(int, curl_multi_cleanup, void *) \
  F(void *, X509_STORE_new, void) \
  F(int, X509_STORE_load_locations, void *, const char *, const char *) \
  F(void, X509_STORE_free, void *) \
  F(void, ERR_clear_error, void) \
  F(long, SSL_CTX_ctrl, void *, int, long, void *)
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct { FUNCTIONS(DECLARE) } lib;

enum { LONGEST_HEAD = 1 << 20, READ_WITH_HEAD = 64 << 10, KEPT_SURPLUS = 512 << 10 };

typedef struct { char *data; size_t start, end, capacity; } Queue;

typedef struct {
  PyObject_HEAD
  void *easy, *multi, *headers;
  PyObject *trust;
  pid_t owner;
  int socket;
  Queue head;
  Queue surplus;  /* What libcurl handed over beyond the target's end. */
  char *target;
  size_t room;
  Py_buffer *pieces;
  Py_ssize_t piece_count, piece, sent_of_piece;
  unsigned long long moved;
  double sent_at, heard_at;  /* When the request left, and when the last of its reply came. */
  bool busy, started, has_head, done;
  int result;
  char error[256];
} Connection;

/* An exit and a fork both wait until no thread is inside OpenSSL. An exit frees its state, and a
 * child would inherit its locks with nobody to release them. No thread inside needs the GIL. */
static atomic_int threads_inside, forks;
static atomic_bool exiting;

static void wait_for_threads(void) {
  for (int tries = 0; threads_inside && tries < 20000; tries++) usleep(100);
}

static void before_exit(void) {
  exiting = true;
  wait_for_threads();
}

static void before_fork(void) {
  forks++;
  wait_for_threads();
}

static void in_parent(void) { forks--; }

static void in_child(void) { threads_inside = forks = 0; }

static void step_inside(void) {
  for (threads_inside++; forks; threads_inside++) {
    threads_inside--;
    while (forks) usleep(100);
  }
}

static bool enter(void) {
  step_inside();
  if (exiting) threads_inside--;
  else return true;
  return false;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static bool push(Queue *queue, const char *data, size_t size) {
  if (queue->start == queue->end) queue->start = queue->end = 0;
  if (queue->end + size > queue->capacity) {
    char *larger = realloc(queue->data, 2 * (queue->end + size));
    if (!larger) return false;
    queue->data = larger;
    queue->capacity = 2 * (queue->end + size);
  }
  if (size) memcpy(queue->data + queue->end, data, size);
  queue->end += size;
  return true;
}

/* libcurl's callbacks. None of them touches Python. */

static size_t fill_target(Connection *self, const char *data, size_t size) {
  size_t count = size < self->room ? size : self->room;
  if (count) {
    memcpy(self->target, data, count);
    self->target += count;
    self->room -= count;
  }
  return count;
}

static size_t on_body(char *data, size_t one, size_t size, Connection *self) {
  size_t count = fill_target(self, data, size);
  self->moved += size;
  return push(&self->surplus, data + count, size - count) ? size : 0;
}

static size_t on_header(char *line, size_t one, size_t size, Connection *self) {
  self->moved += size;
  if (self->has_head) return size;  /* A trailer. */
  if (self->head.end > LONGEST_HEAD || !push(&self->head, line, size)) return 0;
  if (size && (line[0] == '\r' || line[0] == '\n')) {
    bool interim = self->head.end > 9 && self->head.data[9] == '1';  /* As in "HTTP/1.1 100". */
    if (interim) self->head.end = 0;
    self->has_head = !interim;
  }
  return size;
}

/* There is no callback to rewind, so libcurl never sends a payload twice by itself. */
static size_t on_send(char *buffer, size_t one, size_t room, Connection *self) {
  size_t total = 0;
  while (total < room && self->piece < self->piece_count) {
    Py_buffer *piece = &self->pieces[self->piece];
    size_t left = piece->len - self->sent_of_piece;
    size_t count = left < room - total ? left : room - total;
    memcpy(buffer + total, (char *)piece->buf + self->sent_of_piece, count);
    total += count;
    self->sent_of_piece = count == left ? 0 : self->sent_of_piece + count;
    self->piece += count == left;
  }
  self->moved += total;
  return total;
}

static int on_socket(Connection *self, int socket, int purpose) {
  self->socket = socket;
  return fcntl(socket, F_SETFD, FD_CLOEXEC) != 0;
}

static int on_close(Connection *self, int socket) {
  if (self->socket == socket) self->socket = -1;
  return close(socket);
}

static int on_tls(void *easy, void *context, void *store) {
  return lib.SSL_CTX_ctrl(context, SSL_CTRL_SET_VERIFY_CERT_STORE, 1, store) ? 0
                                                                             : E_SSL_CACERT_BADFILE;
}

/* Does what can be done without waiting. False at the exit. */
static bool step(Connection *self) {
  unsigned long long before = self->moved;
  int running = 0, queued;
  long sent = 0;
  if (!enter()) return false;
  lib.curl_multi_perform(self->multi, &running);
  if (!self->sent_at && !lib.curl_easy_getinfo(self->easy, INFO_REQUEST_SIZE, &sent) && sent)
    self->sent_at = now();
  if (!running) {
    Message *message = lib.curl_multi_info_read(self->multi, &queued);
    self->result = message ? message->data.result : E_OUT_OF_MEMORY;
    self->done = true;
    /* Of two sockets that raced to connect, the last one to be opened need not have won. */
    int active = -1;
    lib.curl_easy_getinfo(self->easy, INFO_ACTIVESOCKET, &active);
    if (active >= 0) self->socket = active;
  }
  threads_inside--;
  if (self->moved != before) self->heard_at = now();
  return true;
}

/* Runs the transfer until the target is full, or without one until the head is there. */
static void drive(Connection *self, double seconds) {
  bool for_head = !self->room;
  self->busy = true;
  Py_BEGIN_ALLOW_THREADS
  double deadline = now() + seconds;
  while (!self->done) {
    unsigned long long before = self->moved;
    if (!step(self)) break;
    bool idle = self->moved == before;
    /* A small body that is there already comes with its head, for one release of the GIL. */
    bool enough = for_head ? self->has_head && (idle || self->surplus.end >= READ_WITH_HEAD)
                           : !self->room;
    double left = deadline - now();
    if (enough || self->done || left <= 0) break;
    if (idle) lib.curl_multi_poll(self->multi, NULL, 0, (int)(left * 1000) + 1, NULL);
  }
  Py_END_ALLOW_THREADS
  self->busy = false;
}

static bool has_enough(Connection *self, size_t longest) {
  return self->done || (self->has_head && self->surplus.end >= longest);
}

/* Runs them all until one has enough. A connection that is still being made may wait for a name or
 * for another socket than the one we know, so it is looked at again after a short time. */
static void drive_all(Connection **all, struct pollfd *polled, size_t count, size_t longest,
                      double seconds) {
  double deadline = now() + seconds;
  for (int pause = 0;;) {
    for (size_t i = 0; i < count; i++) polled[i] = (struct pollfd){all[i]->socket, POLLIN, 0};
    bool quiet = poll(polled, count, pause) <= 0 && pause, enough = false, connecting = false;
    for (size_t i = 0; i < count; i++) {
      Connection *one = all[i];
      bool due = polled[i].revents || quiet || !one->sent_at || one->socket < 0;
      while (due && !has_enough(one, longest)) {
        unsigned long long before = one->moved;
        if (!step(one)) return;
        due = one->moved != before;
      }
      enough |= has_enough(one, longest);
      connecting |= !one->sent_at || one->socket < 0;
    }
    double left = deadline - now();
    if (enough || left <= 0) return;
    pause = connecting ? 2 : (int)(left * 1000) + 1;
  }
}

static PyObject *failure(Connection *self) {
  const char *text = self->error[0] ? self->error : lib.curl_easy_strerror(self->result);
  PyObject *message = PyUnicode_DecodeUTF8(text, strlen(text), "replace");
  PyObject *arguments = message ? Py_BuildValue("iN", self->result, message) : NULL;
  if (arguments) PyErr_SetObject(PyExc_ConnectionError, arguments);
  Py_XDECREF(arguments);
  return NULL;
}

static bool usable(Connection *self, bool started) {
  if (self->owner == getpid() && !self->busy && self->started == started) return true;
  PyErr_SetString(PyExc_RuntimeError, "the connection is not ready for this call");
  return false;
}

static void end_transfer(Connection *self) {
  if (self->done) {
    lib.curl_multi_remove_handle(self->multi, self->easy);
  } else if (self->started) {  /* Before 7.87, libcurl waits here for the lookup of a name. */
    self->busy = true;
    Py_BEGIN_ALLOW_THREADS
    step_inside();
    lib.curl_multi_remove_handle(self->multi, self->easy);
    threads_inside--;
    Py_END_ALLOW_THREADS
    self->busy = false;
  }
  if (self->surplus.capacity > KEPT_SURPLUS) {
    free(self->surplus.data);
    self->surplus = (Queue){0};
  }
  lib.curl_slist_free_all(self->headers);
  while (self->piece_count) PyBuffer_Release(&self->pieces[--self->piece_count]);
  free(self->pieces);
  self->headers = self->pieces = NULL;
  self->head.end = self->surplus.start = self->surplus.end = 0;
  self->started = self->has_head = self->done = false;
  self->sent_at = self->heard_at = 0;
  self->result = self->piece = self->sent_of_piece = self->moved = self->error[0] = 0;
}

static PyObject *start(Connection *self, PyObject *arguments) {
  const char *url;
  PyObject *headers, *payload;
  long long length = 0;
  if (!PyArg_ParseTuple(arguments, "sO!O!", &url, &PyList_Type, &headers, &PyTuple_Type, &payload) ||
      !usable(self, false))
    return NULL;
  for (Py_ssize_t i = 0; i < PyList_Size(headers); i++) {
    const char *line = PyUnicode_AsUTF8AndSize(PyList_GetItem(headers, i), NULL);
    void *longer = line ? lib.curl_slist_append(self->headers, line) : NULL;
    if (!longer) goto failed;
    self->headers = longer;
  }
  if (!(self->pieces = calloc(PyTuple_Size(payload) + 1, sizeof(Py_buffer)))) goto failed;
  for (Py_ssize_t i = 0; i < PyTuple_Size(payload); i++) {
    if (PyObject_GetBuffer(PyTuple_GetItem(payload, i), &self->pieces[i], PyBUF_SIMPLE)) goto failed;
    length += self->pieces[self->piece_count++].len;
  }
  /* Whatever waits on an idle connection is not the reply to this request. */
  struct pollfd idle = {self->socket, POLLIN, 0};
  lib.curl_easy_setopt(self->easy, OPT_FRESH_CONNECT, (long)(poll(&idle, 1, 0) != 0));
  lib.curl_easy_setopt(self->easy, OPT_HTTPHEADER, self->headers);
  lib.curl_easy_setopt(self->easy, OPT_UPLOAD, (long)(length > 0));
  lib.curl_easy_setopt(self->easy, OPT_INFILESIZE_LARGE, length ? length : -1);
  if (lib.curl_easy_setopt(self->easy, OPT_URL, url) ||
      lib.curl_multi_add_handle(self->multi, self->easy))
    goto failed;
  self->started = true;
  Py_RETURN_NONE;
failed:
  end_transfer(self);
  return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

static PyObject *head(Connection *self, PyObject *arguments) {
  double seconds;
  if (!PyArg_ParseTuple(arguments, "d", &seconds) || !usable(self, true)) return NULL;
  if (!self->has_head) drive(self, seconds);
  if (self->has_head) return PyUnicode_DecodeLatin1(self->head.data, self->head.end, NULL);
  if (self->done) return failure(self);
  Py_RETURN_NONE;
}

/* The count of bytes that arrived, or -1 after a failure. Those before a failure count first. */
static Py_ssize_t receive(Connection *self, char *target, size_t size, double seconds) {
  Queue *surplus = &self->surplus;
  self->target = target;
  self->room = size;
  surplus->start += fill_target(self, surplus->data + surplus->start, surplus->end - surplus->start);
  if (self->room && !self->done) drive(self, seconds);
  size_t count = size - self->room;
  self->room = 0;
  if (count || !size || !self->result) return count;
  failure(self);
  return -1;
}

static PyObject *read_into(Connection *self, PyObject *arguments) {
  Py_buffer view;
  double seconds;
  if (!usable(self, true) || !PyArg_ParseTuple(arguments, "w*d", &view, &seconds)) return NULL;
  Py_ssize_t count = receive(self, view.buf, view.len, seconds);
  PyBuffer_Release(&view);
  if (count < 0) return NULL;
  return count || self->done ? PyLong_FromSsize_t(count) : Py_NewRef(Py_None);
}

static PyObject *read_bytes(Connection *self, PyObject *arguments) {
  Py_ssize_t size;
  double seconds;
  if (!usable(self, true) || !PyArg_ParseTuple(arguments, "nd", &size, &seconds)) return NULL;
  PyObject *data = PyBytes_FromStringAndSize(NULL, size), *result = NULL;
  if (!data) return NULL;
  Py_ssize_t count = receive(self, PyBytes_AsString(data), size, seconds);
  if (count == size) return data;
  if (count == 0 && !self->done) result = Py_NewRef(Py_None);
  else if (count >= 0) result = PyBytes_FromStringAndSize(PyBytes_AsString(data), count);
  Py_DECREF(data);
  return result;
}

static PyObject *moved(Connection *self, PyObject *unused) {
  return PyLong_FromUnsignedLongLong(self->moved);
}

static PyObject *waited(Connection *self, PyObject *unused) {
  double end = self->done ? self->heard_at : now();
  return PyFloat_FromDouble(self->sent_at && end > self->sent_at ? end - self->sent_at : 0);
}

static PyObject *whole(Connection *self, PyObject *unused) {
  if (!usable(self, true)) return NULL;
  if (!self->done || self->result || !self->has_head) Py_RETURN_NONE;
  Queue *body = &self->surplus;
  return Py_BuildValue("NN", PyUnicode_DecodeLatin1(self->head.data, self->head.end, NULL),
                       PyBytes_FromStringAndSize(body->data, body->end));
}

static PyObject *finish(Connection *self, PyObject *unused) {
  if (self->owner == getpid()) {
    if (!usable(self, self->started)) return NULL;
    end_transfer(self);
  }
  Py_RETURN_NONE;
}

static PyObject *new_connection(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  PyObject *trust;
  double connect_seconds;
  void *store = NULL;
  if (!PyArg_ParseTuple(arguments, "Od", &trust, &connect_seconds)) return NULL;
  if (trust != Py_None && !(store = PyCapsule_GetPointer(trust, "trust"))) return NULL;
  if (!lib.SSL_CTX_ctrl) return PyErr_Format(PyExc_RuntimeError, "libcurl is not loaded");
  Connection *self = (Connection *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->owner = getpid();
  self->socket = -1;
  self->trust = Py_NewRef(trust);
  self->easy = lib.curl_easy_init();
  self->multi = lib.curl_multi_init();
#define SET(option, value) lib.curl_easy_setopt(self->easy, OPT_##option, value)
  if (!self->easy || !self->multi || lib.curl_multi_setopt(self->multi, MULTI_MAXCONNECTS, 1L) ||
      SET(NOSIGNAL, 1L) || SET(PROXY, "") || SET(PATH_AS_IS, 1L) || SET(TCP_KEEPALIVE, 1L) ||
      SET(HTTP_VERSION, (long)HTTP_1_1) || SET(SSLVERSION, (long)TLS_1_2_OR_LATER) ||
      SET(CONNECTTIMEOUT_MS, (long)(connect_seconds * 1000) + 1) || SET(ERRORBUFFER, self->error) ||
      SET(BUFFERSIZE, 120L << 10) || SET(UPLOAD_BUFFERSIZE, 120L << 10) ||
      SET(WRITEFUNCTION, on_body) || SET(WRITEDATA, self) ||
      SET(HEADERFUNCTION, on_header) || SET(HEADERDATA, self) ||
      SET(READFUNCTION, on_send) || SET(READDATA, self) ||
      SET(SOCKOPTFUNCTION, on_socket) || SET(SOCKOPTDATA, self) ||
      SET(CLOSESOCKETFUNCTION, on_close) || SET(CLOSESOCKETDATA, self) ||
      SET(SSL_VERIFYPEER, store ? 1L : 0L) || SET(SSL_VERIFYHOST, store ? 2L : 0L) ||
      /* libcurl would parse a bundle for each connection. It gets none, and shares `store`. */
      SET(CAINFO, NULL) || SET(CAPATH, "/dev/null") ||
      (store && (SET(SSL_CTX_FUNCTION, on_tls) || SET(SSL_CTX_DATA, store)))) {
    Py_DECREF(self);
    return PyErr_Format(PyExc_ConnectionError, "libcurl could not set up a connection");
  }
  SET(DNS_SHUFFLE_ADDRESSES, 1L);  /* So connections spread over the addresses of a name. */
  SET(QUICK_EXIT, 1L);  /* Giving up does not wait for the lookup of a name. */
  return (PyObject *)self;
}

static void free_connection(Connection *self) {
  if (self->owner == getpid()) {
    end_transfer(self);
    if (self->multi) lib.curl_multi_cleanup(self->multi);
    if (self->easy) lib.curl_easy_cleanup(self->easy);
    free(self->head.data);
    free(self->surplus.data);
  } else if (self->socket >= 0) {
    close(self->socket);  /* A clean-up would say goodbye on the parent's connection. */
  }
  PyTypeObject *type = Py_TYPE((PyObject *)self);
  Py_XDECREF(self->trust);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyObject *wait_for_any(PyObject *module, PyObject *arguments) {
  PyObject *list, *ready = NULL;
  Py_ssize_t longest, count, taken = 0;
  double seconds;
  if (!PyArg_ParseTuple(arguments, "O!nd", &PyList_Type, &list, &longest, &seconds)) return NULL;
  Connection **all = calloc((count = PyList_Size(list)) + 1, sizeof *all);
  struct pollfd *polled = calloc(count + 1, sizeof *polled);
  if (!all || !polled) PyErr_NoMemory();
  while (all && polled && taken < count) {
    PyObject *one = PyList_GetItem(list, taken);
    if (PyType_GetSlot(Py_TYPE(one), Py_tp_dealloc) != (void *)free_connection) {
      PyErr_SetString(PyExc_TypeError, "wait takes connections");
      break;
    }
    if (!usable((Connection *)one, true)) break;
    all[taken] = (Connection *)Py_NewRef(one);
    all[taken++]->busy = true;
  }
  if (!PyErr_Occurred()) {
    Py_BEGIN_ALLOW_THREADS
    drive_all(all, polled, count, longest, seconds);
    Py_END_ALLOW_THREADS
    ready = PyList_New(0);
  }
  for (Py_ssize_t i = 0; i < taken; i++) {
    all[i]->busy = false;
    if (ready && has_enough(all[i], longest) && PyList_Append(ready, (PyObject *)all[i]))
      Py_CLEAR(ready);
    Py_DECREF(all[i]);
  }
  free(all);
  free(polled);
  return ready;
}

static void free_trust(PyObject *capsule) {
  lib.X509_STORE_free(PyCapsule_GetPointer(capsule, "trust"));
}

static PyObject *load_trust(PyObject *module, PyObject *arguments) {
  const char *path;
  void *store;
  int loaded;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  if (!lib.SSL_CTX_ctrl) return PyErr_Format(PyExc_RuntimeError, "libcurl is not loaded");
  Py_BEGIN_ALLOW_THREADS
  step_inside();
  store = lib.X509_STORE_new();
  loaded = store && lib.X509_STORE_load_locations(store, path, NULL);
  lib.ERR_clear_error();
  threads_inside--;
  Py_END_ALLOW_THREADS
  if (loaded) return PyCapsule_New(store, "trust", free_trust);
  lib.X509_STORE_free(store);
  return PyErr_Format(PyExc_OSError, "OpenSSL cannot read the certificates in %s", path);
}

static PyObject *load(PyObject *module, PyObject *arguments) {
  const char *name;
  if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
  if (!lib.SSL_CTX_ctrl) {
    __typeof__(lib) found;
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library) return PyErr_Format(PyExc_OSError, "%s", dlerror());
#define FIND(result, function, ...) \
  if (!(*(void **)&found.function = dlsym(library, #function))) \
    return PyErr_Format(PyExc_OSError, "%s is too old, or not built on OpenSSL", name);
    FUNCTIONS(FIND)
    if (found.curl_global_init(GLOBAL_ALL) || !strstr(found.curl_version(), " OpenSSL/"))
      return PyErr_Format(PyExc_OSError, "%s does not start with OpenSSL", name);
    lib = found;
    Py_AtExit(before_exit);
    pthread_atfork(before_fork, in_parent, in_child);
  }
  return PyUnicode_FromString(lib.curl_version());
}

static PyMethodDef methods[] = {
    {"start", (PyCFunction)start, METH_VARARGS},
    {"head", (PyCFunction)head, METH_VARARGS},
    {"read", (PyCFunction)read_bytes, METH_VARARGS},
    {"read_into", (PyCFunction)read_into, METH_VARARGS},
    {"moved", (PyCFunction)moved, METH_NOARGS},
    {"waited", (PyCFunction)waited, METH_NOARGS},
    {"whole", (PyCFunction)whole, METH_NOARGS},
    {"finish", (PyCFunction)finish, METH_NOARGS},
    {NULL},
};
static PyType_Slot slots[] = {
    {Py_tp_new, new_connection}, {Py_tp_dealloc, free_connection}, {Py_tp_methods, methods}, {0},
};
static PyType_Spec spec = {"libcurl.Connection", sizeof(Connection), 0, Py_TPFLAGS_DEFAULT, slots};
static PyMethodDef functions[] = {
    {"load", load, METH_VARARGS}, {"load_trust", load_trust, METH_VARARGS},
    {"wait", wait_for_any, METH_VARARGS}, {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "libcurl", NULL, -1, functions};

PyMODINIT_FUNC PyInit_libcurl(void) {
  PyObject *module = PyModule_Create(&definition), *type = PyType_FromSpec(&spec);
  if (!type || (module && PyModule_AddObjectRef(module, "Connection", type))) Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
