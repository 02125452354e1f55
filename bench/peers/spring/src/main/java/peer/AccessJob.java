package peer;

import java.time.DayOfWeek;
import java.time.LocalDate;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import javax.sql.DataSource;
import org.springframework.batch.core.configuration.annotation.StepScope;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.partition.Partitioner;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.StepContribution;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.Chunk;
import org.springframework.batch.infrastructure.item.ExecutionContext;
import org.springframework.batch.infrastructure.item.database.JdbcCursorItemReader;
import org.springframework.batch.infrastructure.item.database.builder.JdbcCursorItemReaderBuilder;
import org.springframework.batch.infrastructure.repeat.RepeatStatus;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.jdbc.DataSourceBuilder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;

/**
 * Five statistics from one read of the log. The sums are in memory, so a restart must read all of
 * it again. Each table is written in a transaction of its own.
 */
@Configuration
@Profile("access")
class AccessJob {
  record Visit(long user, LocalDate day, String device, String channel, int millis) {}

  record Group(long user, Object key) {}

  static final class Sums {
    private long visits;
    private long millis;

    synchronized void add(Visit visit) {
      visits += 1;
      millis += visit.millis();
    }
  }

  record Statistic(String table, Function<Visit, Object> key, Map<Group, Sums> groups) {
    Statistic(String table, Function<Visit, Object> key) {
      this(table, key, new ConcurrentHashMap<>(1 << 18));
    }
  }

  private final List<Statistic> statistics =
      List.of(
          new Statistic("channel_access_stat", Visit::channel),
          new Statistic("device_type_stat", Visit::device),
          new Statistic("daily_access_stat", Visit::day),
          new Statistic("weekly_access_stat", visit -> visit.day().with(DayOfWeek.MONDAY)),
          new Statistic("monthly_access_stat", visit -> visit.day().withDayOfMonth(1)));

  private final DataSource source;
  private final int chunk;

  AccessJob(@Value("${source}") String url, @Value("${chunk}") int chunk) {
    // Without the threshold, the rows would come as text.
    this.source = DataSourceBuilder.create().url(url + "&prepareThreshold=-1").build();
    this.chunk = chunk;
  }

  @Bean
  @StepScope
  JdbcCursorItemReader<Visit> reader(
      @Value("#{stepExecutionContext['first']}") long first,
      @Value("#{stepExecutionContext['last']}") long last) {
    return new JdbcCursorItemReaderBuilder<Visit>()
        .saveState(false)
        .dataSource(source)
        .sql(
            "SELECT user_id, log_date, device_type, channel, duration_ms FROM access_log"
                + " WHERE id BETWEEN ? AND ?")
        .queryArguments(first, last)
        // PostgreSQL streams rows only within a transaction.
        .connectionAutoCommit(false)
        .fetchSize(chunk)
        .verifyCursorPosition(false)
        .rowMapper(
            (row, number) ->
                new Visit(
                    row.getLong(1),
                    row.getObject(2, LocalDate.class),
                    row.getString(3),
                    row.getString(4),
                    row.getInt(5)))
        .build();
  }

  private void add(Chunk<? extends Visit> visits) {
    for (Statistic statistic : statistics) {
      for (Visit visit : visits) {
        Group group = new Group(visit.user(), statistic.key().apply(visit));
        statistic.groups().computeIfAbsent(group, absent -> new Sums()).add(visit);
      }
    }
  }

  private Partitioner byTable() {
    return count -> {
      Map<String, ExecutionContext> tables = new HashMap<>();
      for (int place = 0; place < statistics.size(); place++) {
        tables.put("table" + place, new ExecutionContext(Map.of("place", place)));
      }
      return tables;
    };
  }

  /** In the order of the users, which is quicker for the index. */
  private RepeatStatus write(JdbcTemplate sql, StepContribution contribution) {
    int place = contribution.getStepExecution().getExecutionContext().getInt("place");
    Statistic statistic = statistics.get(place);
    List<Map.Entry<Group, Sums>> rows =
        statistic.groups().entrySet().stream()
            .sorted(Comparator.comparingLong(row -> row.getKey().user()))
            .toList();
    sql.batchUpdate(
        "INSERT INTO " + statistic.table() + " VALUES (?, ?, ?, ?)",
        rows,
        chunk,
        (insert, row) -> {
          insert.setLong(1, row.getKey().user());
          insert.setObject(2, row.getKey().key());
          insert.setLong(3, row.getValue().visits);
          insert.setLong(4, row.getValue().millis);
        });
    return RepeatStatus.FINISHED;
  }

  @Bean
  Job job(
      JobRepository repository,
      PlatformTransactionManager transactions,
      Partitions partitions,
      JdbcCursorItemReader<Visit> reader,
      JdbcTemplate sql) {
    Step sum =
        new StepBuilder("sum", repository)
            .allowStartIfComplete(true)
            .<Visit, Visit>chunk(chunk)
            .transactionManager(transactions)
            .reader(reader)
            .writer(this::add)
            .build();
    Step write =
        new StepBuilder("write", repository)
            .tasklet((contribution, context) -> write(sql, contribution), transactions)
            .build();
    return new JobBuilder("access", repository)
        .start(partitions.of(sum, Partitions.byId(source, "access_log")))
        .next(partitions.of(write, byTable()))
        .build();
  }
}
