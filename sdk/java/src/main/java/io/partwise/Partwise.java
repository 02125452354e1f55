package io.partwise;

import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileNotFoundException;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Runs your code as the program of a step's {@code exec = { command = [...] }}.
 *
 * <pre>{@code
 * Partwise.processor(Order.class, new TaxProcessor()::process).rejectOn(BadOrder.class).run();
 * }</pre>
 *
 * <p>Each row becomes an item: a record, a bean or a {@code Map}. What the processor returns is the
 * new row. {@code null} filters it, and an {@code Iterable} gives several. Print and log as you
 * like, since the answers go another way.
 *
 * @param <I> the type of the items
 */
public final class Partwise<I> {
  /** The shape of Spring Batch's {@code ItemProcessor}, in any of its versions. */
  @FunctionalInterface
  public interface Processor<I> {
    /** Returns the new item, several, or null. */
    Object process(I item) throws Exception;
  }

  /** Takes a whole batch, in which the rows that share a partition key are all together. */
  @FunctionalInterface
  public interface BatchProcessor<I> {
    /**
     * Returns one result for each item, in their order. An exception as a result rejects its row.
     */
    List<?> process(List<I> items) throws Exception;
  }

  private final ItemReader<I> items;
  private final Processor<I> processor;
  private final BatchProcessor<I> batchProcessor;
  private final List<Class<?>> rejecting = new ArrayList<>();

  private Partwise(Class<I> type, Processor<I> processor, BatchProcessor<I> batchProcessor) {
    this.items = new ItemReader<>(type);
    this.processor = processor;
    this.batchProcessor = batchProcessor;
  }

  /** For code that takes the items one by one. */
  public static <I> Partwise<I> processor(Class<I> type, Processor<I> processor) {
    return new Partwise<>(type, processor, null);
  }

  /** For code that takes them by the batch. Whatever it throws fails the chunk. */
  public static <I> Partwise<I> batchProcessor(Class<I> type, BatchProcessor<I> processor) {
    return new Partwise<>(type, null, processor);
  }

  /** Names exceptions that reject their row, as do their subclasses. Any other fails the chunk. */
  @SafeVarargs
  public final Partwise<I> rejectOn(Class<? extends Throwable>... exceptions) {
    for (Class<?> exception : exceptions) {
      rejecting.add(exception);
    }
    return this;
  }

  /** Serves Partwise until it has no more rows, or the processor has failed. */
  public void run() {
    try (OutputStream answers = new FileOutputStream("/dev/fd/3", true)) {
      serve(new FileInputStream(FileDescriptor.in), answers);
    } catch (FileNotFoundException missing) {
      throw new UncheckedIOException("start this program from a job's `exec`", missing);
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  void serve(InputStream input, OutputStream output) throws IOException {
    try (Answers answers = new Answers(output)) {
      Long current = null;
      try {
        Requests requests = new Requests(input);
        for (Batch batch = requests.next(); batch != null; batch = requests.next()) {
          items.expect(batch);
          answers.expect(batch);
          if (processor == null) {
            processTogether(batch, answers);
          } else {
            for (Batch.Row row : batch.rows()) {
              current = row.id();
              processAlone(row, answers);
            }
            current = null;
          }
          answers.done(batch.number());
        }
      } catch (Throwable cause) {
        cause.printStackTrace();
        answers.fatal(current, cause);
      }
    }
  }

  private void processAlone(Batch.Row row, Answers answers) throws Exception {
    Object result;
    try {
      result = processor.process(items.read(row));
    } catch (Exception cause) {
      if (!rejects(cause)) {
        throw cause;
      }
      result = cause;
    }
    answers.result(row.id(), result);
  }

  private void processTogether(Batch batch, Answers answers) throws Exception {
    List<I> given = new ArrayList<>();
    List<Long> ids = new ArrayList<>();
    for (Batch.Row row : batch.rows()) {
      try {
        given.add(items.read(row));
        ids.add(row.id());
      } catch (Exception cause) {
        if (!rejects(cause)) {
          throw cause;
        }
        answers.result(row.id(), cause);
      }
    }
    List<?> results = batchProcessor.process(given);
    if (results.size() != ids.size()) {
      throw new IllegalStateException(results.size() + " results for " + ids.size() + " items");
    }
    int index = 0;
    for (Object result : results) {
      answers.result(ids.get(index++), result);
    }
  }

  private boolean rejects(Exception cause) {
    return cause instanceof UnfitValue || rejecting.stream().anyMatch(it -> it.isInstance(cause));
  }
}
