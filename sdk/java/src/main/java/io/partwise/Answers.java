package io.partwise;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/**
 * Writes the answers. Whole lines are sent in bulk, but none waits long: Partwise must see that a
 * slow processor is alive, and which row a hung one has.
 */
final class Answers implements AutoCloseable {
  private static final long FLUSH_EVERY_MILLIS = 200;
  private static final int FLUSH_AT_BYTES = 32 << 10;

  private final OutputStream output;
  private final ItemWriter items = new ItemWriter();
  private final ByteArrayOutputStream wholeLines = new ByteArrayOutputStream();
  private final ScheduledExecutorService flusher;
  private final Thread onExit = new Thread(this::flushQuietly);
  // A line is put together apart, since a getter may throw in the middle of it.
  private final ByteArrayOutputStream line = new ByteArrayOutputStream();
  private JsonGenerator json;

  Answers(OutputStream output) throws IOException {
    this.output = output;
    startAfresh();
    flusher =
        Executors.newSingleThreadScheduledExecutor(
            work -> {
              Thread thread = new Thread(work, "partwise-answers");
              thread.setDaemon(true);
              return thread;
            });
    flusher.scheduleWithFixedDelay(
        this::flushQuietly, FLUSH_EVERY_MILLIS, FLUSH_EVERY_MILLIS, TimeUnit.MILLISECONDS);
    Runtime.getRuntime().addShutdownHook(onExit);
  }

  private void startAfresh() throws IOException {
    line.reset();
    json = new JsonFactory().createGenerator(line).setRootValueSeparator(null);
  }

  void expect(Batch batch) {
    items.expect(batch.columns());
  }

  /** A result is null, an item, several items, or an exception that rejects the row. */
  void result(long id, Object result) throws IOException, ReflectiveOperationException {
    json.writeStartObject();
    json.writeNumberField("id", id);
    if (result instanceof Throwable cause) {
      json.writeStringField("error", cause.toString());
    } else {
      json.writeArrayFieldStart("rows");
      if (result instanceof Iterable<?> several) {
        for (Object item : several) {
          items.write(item, json);
        }
      } else {
        items.write(result, json);
      }
      json.writeEndArray();
    }
    endLine();
  }

  void done(long batch) throws IOException {
    json.writeStartObject();
    json.writeNumberField("done", batch);
    endLine();
    flush();
  }

  /** The id is null if no one row is at fault. */
  void fatal(Long id, Throwable cause) throws IOException {
    startAfresh();
    json.writeStartObject();
    if (id != null) {
      json.writeNumberField("id", id);
    }
    json.writeStringField("fatal", cause.toString());
    endLine();
  }

  private void endLine() throws IOException {
    json.writeEndObject();
    json.writeRaw('\n');
    json.flush();
    synchronized (this) {
      line.writeTo(wholeLines);
      if (wholeLines.size() >= FLUSH_AT_BYTES) {
        flush();
      }
    }
    line.reset();
  }

  private synchronized void flush() throws IOException {
    wholeLines.writeTo(output);
    wholeLines.reset();
  }

  private void flushQuietly() {
    try {
      flush();
    } catch (IOException gone) {
      // Partwise has stopped listening, which the next answer finds out too.
    }
  }

  @Override
  public void close() throws IOException {
    flusher.shutdown();
    flush();
    Runtime.getRuntime().removeShutdownHook(onExit);
  }
}
