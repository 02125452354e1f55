package peer;

import java.util.HashMap;
import java.util.Map;
import javax.sql.DataSource;
import org.springframework.batch.core.partition.Partitioner;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.ExecutionContext;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

/** Runs a step once for each partition, on a few threads. */
@Component
class Partitions {
  private final JobRepository repository;
  private final int threads;

  Partitions(JobRepository repository, @Value("${threads}") int threads) {
    this.repository = repository;
    this.threads = threads;
  }

  Step of(Step worker, Partitioner partitioner) {
    SimpleAsyncTaskExecutor executor = new SimpleAsyncTaskExecutor();
    executor.setConcurrencyLimit(threads);
    return new StepBuilder(worker.getName() + "Manager", repository)
        .allowStartIfComplete(worker.isAllowStartIfComplete())
        .partitioner(worker.getName(), partitioner)
        .step(worker)
        .gridSize(threads)
        .taskExecutor(executor)
        .build();
  }

  /** Ranges of equal width, from {@code first} to {@code last}. */
  static Partitioner byId(DataSource database, String table) {
    return count -> {
      JdbcTemplate sql = new JdbcTemplate(database);
      long least = sql.queryForObject("SELECT min(id) FROM " + table, Long.class);
      long most = sql.queryForObject("SELECT max(id) FROM " + table, Long.class);
      long width = (most - least) / count + 1;
      Map<String, ExecutionContext> ranges = new HashMap<>();
      for (long first = least; first <= most; first += width) {
        Map<String, Object> range = Map.of("first", first, "last", first + width - 1);
        ranges.put("from" + first, new ExecutionContext(range));
      }
      return ranges;
    };
  }
}
